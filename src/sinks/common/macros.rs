//! Macros for the parts that the formats' sinks have in common.

/// Defines a sink's struct with an `output`, a `selection` and any further fields, and its `new` and `select`.
macro_rules! sink_struct {
    ($(#[$doc:meta])* $name:ident $(, $field:ident: $type:ty = $default:expr)*) => {
        $(#[$doc])*
        pub struct $name<W> {
            output: W,
            selection: $crate::pipeline::Selection,
            $($field: $type,)*
        }

        impl<W: std::io::Write> $name<W> {
            /// A sink that writes to `output`.
            pub fn new(output: W) -> Self {
                Self { output, selection: Default::default(), $($field: $default,)* }
            }

            /// Chooses the view and the value. A format that holds one otherwise gets the first view's default.
            #[must_use]
            pub fn select(self, selection: $crate::pipeline::Selection) -> Self {
                Self { selection, ..self }
            }
        }
    };
}

/// Defines a sink that keeps a `Timeline`, and hands it to `$write` at the end.
macro_rules! timeline_sink {
    ($(#[$doc:meta])* $name:ident, $write:path, is_by_address: $is_by_address:literal) => {
        sink_struct! {
            $(#[$doc])*
            ///
            /// The samples of a long run wait in a file in [`std::env::temp_dir`].
            $name, timeline: Timeline = Timeline::new($is_by_address, None)
        }

        impl<W: std::io::Write + Send> $crate::pipeline::Sink for $name<W> {
            fn event(&mut self, event: &$crate::pipeline::Event) -> std::io::Result<()> {
                self.timeline.event(event)
            }

            fn sample(&mut self, sample: &$crate::pipeline::UnwoundSample<'_>) -> std::io::Result<()> {
                self.timeline.sample(sample)
            }

            fn profile(&mut self, profile: &$crate::pipeline::Profile) -> std::io::Result<()> {
                let written = $write(&self.timeline, profile, &self.selection, &mut self.output);
                written.and(self.timeline.restart())
            }
        }
    };
}
