//! A run's counts as JSON, for scripts.

use std::io::{self, Write};

use crate::pipeline::{Profile, Selection, Sink};

/// Writes the profile's [`Quality`](crate::pipeline::Quality), source, length and warnings.
pub struct Stats<W> {
    output: W,
}

impl<W: Write> Stats<W> {
    /// A sink that writes to `output`.
    pub fn new(output: W) -> Self {
        Self { output }
    }
}

impl<W: Write + Send> Sink for Stats<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let quality = profile.quality();
        let unnamed = profile.unnamed(&Selection::default()).unwrap_or_default().into_iter().map(|code| {
            let (path, build_id) = code.binary.as_ref().map(|it| (&*it.path, &*it.build_id)).unzip();
            serde_json::json!({
                "path": path, "build_id": build_id, "self": code.own, "total": code.total,
                "reason": code.reason.cause(), "remedy": code.reason.remedy_in(profile),
            })
        });
        let views = profile.tables().iter().map(|table| {
            let quality = profile.quality_of([table]);
            let totals = table.view.values.iter().enumerate().map(|(index, value)| {
                let values = table.rows.iter().filter_map(|row| row.values.get(index));
                (value.name.clone(), value.json(values.copied().fold(0, i64::saturating_add).into()))
            });
            let counts = serde_json::json!({
                "samples": quality.samples, "lost": quality.lost, "truncated": quality.truncated,
                "without_stack": quality.without_stack, "totals": totals.collect::<serde_json::Map<_, _>>(),
            });
            (table.view.name.clone(), counts)
        });
        let mut stats = serde_json::json!({
            "source": profile.sources().collect::<Vec<_>>().join(","),
            "samples": quality.samples,
            "looks": quality.looks,
            // Dropped rows of file calls count as lost, so that a script need check only this one number.
            "lost": quality.lost.saturating_add(profile.files().dropped_rows()),
            "dropped_rows": profile.files().dropped_rows(),
            "truncated": quality.truncated,
            "without_stack": quality.without_stack,
            "lowered_rate": quality.lowered_rate.map(|(reached, _)| reached),
            "frames": quality.frames,
            "named_frames": quality.named_frames,
            "views": views.collect::<serde_json::Map<_, _>>(),
            "unnamed": unnamed.collect::<Vec<_>>(),
            "seconds": profile.duration().as_secs_f64(),
            "warnings": profile.warnings().collect::<Vec<_>>(),
        });
        if profile.latencies().next().is_some() {
            stats["calls"] = super::latency::to_json(profile);
        }
        self.output.write_all(format!("{stats:#}\n").as_bytes())?;
        self.output.flush()
    }
}
