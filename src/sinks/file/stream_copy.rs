//! A copy of an output that is written as events come, up to where that has got.
#![expect(clippy::disallowed_types, reason = "the edge at which outputs are written")]

use std::fs::File;
use std::io::{self, Read, Take};

use super::output_file::{OutputFile, naming};
use crate::formats::reel::Encoder;
use crate::host::descriptor_path;
use crate::pipeline::{Event, Profile, Sink, Time};
use crate::sinks::Format;

/// A regular file that a stream is being written to.
pub(super) struct StreamFile(File);

impl StreamFile {
    /// `None` for a pipe or a device, which cannot be read back.
    pub(super) fn of(output: &File) -> io::Result<Option<Self>> {
        output.metadata()?.is_file().then(|| output.try_clone().map(Self)).transpose()
    }

    /// The sink that writes what the file holds now to `destination`.
    pub(super) fn copy_to(&self, destination: OutputFile, format: Format) -> io::Result<StreamCopy> {
        // The file is open only for writing, and may have no name yet.
        let file = File::open(descriptor_path(&self.0))?;
        Ok(StreamCopy { so_far: file.take(self.0.metadata()?.len()), destination, format })
    }
}

pub(super) struct StreamCopy {
    so_far: Take<File>,
    destination: OutputFile,
    format: Format,
}

impl StreamCopy {
    fn write_capture(&mut self) -> io::Result<()> {
        let mut output = self.destination.open_in_place()?;
        io::copy(&mut self.so_far, &mut output)?;
        // Times are stored as differences, so this ends the recording at its latest event.
        Encoder::new(output).flush(Some(&Event::End(Time(0))))
    }
}

impl Sink for StreamCopy {
    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        match self.format.is_capture() {
            true => self.write_capture().map_err(naming(&self.destination.path)),
            false => self.destination.write(|output| io::copy(&mut self.so_far, output).map(drop)),
        }
    }
}
