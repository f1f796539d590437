//! The metadata of a recording: its events, build ids and machine. A file has them in its header and feature
//! sections, and a pipe in records of their own.

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::file::{self, feature};
use super::{Attributes, Fields, Header, Layout};

/// More than any machine has counters or tracepoints.
pub(super) const MAX_EVENTS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct Metadata {
    pub big_endian: bool,
    pub events: Vec<Attributes>,
    by_id: FxHashMap<u64, usize>,
    /// By path.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// As `uname -m` prints it.
    pub arch: Option<String>,
    /// As `uname -r` prints it.
    pub release: Option<String>,
    /// Whether stackreel wrote it, so that its call chains skip no frames.
    pub has_whole_chains: bool,
}

fn string(fields: &mut Fields<'_>) -> Option<String> {
    let length = fields.u32()?;
    let padded = Fields { rest: fields.bytes(length.into())?, ..*fields };
    Some(String::from_utf8_lossy(padded.text()).into())
}

impl Metadata {
    pub(crate) fn new(big_endian: bool) -> Self {
        Self { big_endian, ..Self::default() }
    }

    pub(crate) fn fields<'a>(&self, rest: &'a [u8]) -> Fields<'a> {
        Fields { rest, big_endian: self.big_endian }
    }

    pub(super) fn add_event(&mut self, attributes: &[u8], ids: &[u8]) -> Option<()> {
        let event = Attributes::parse(self.fields(attributes)).filter(|_| self.events.len() < MAX_EVENTS)?;
        self.by_id.extend(self.fields(ids).iter().map(|id| (id, self.events.len())));
        self.events.push(event);
        Some(())
    }

    pub(crate) fn event_with(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event that a record of the kernel's belongs to. All events have their ids in one place.
    pub(crate) fn event_of(&self, header: Header, bytes: &[u8]) -> Option<usize> {
        let first: &Layout = &self.events.first()?.layout;
        let is_sample = header.kind == sys::PERF_RECORD_SAMPLE;
        let id = first.id_in(is_sample, self.fields(bytes)).filter(|_| self.events.len() > 1);
        match id.map(|id| self.event_with(id)) {
            Some(None) if is_sample && !self.by_id.is_empty() => None,
            // Records that perf synthesizes have no id.
            event => event.flatten().or(Some(0)),
        }
    }

    /// Handles a record of perf's own, as opposed to the kernel's. Returns `None` if it is malformed.
    pub(crate) fn add_record(&mut self, header: Header, bytes: &[u8]) -> Option<()> {
        let mut fields = self.fields(bytes);
        match header.kind {
            file::RECORD_ATTRIBUTES => {
                let size = self.fields(bytes.get(4..)?).u32()?.max(sys::PERF_ATTR_SIZE_VER0);
                self.add_event(fields.bytes(size.into())?, fields.rest)?;
            }
            file::RECORD_EVENT_TYPE => {
                let tracepoint = (sys::PERF_TYPE_TRACEPOINT, fields.u64()?);
                for event in self.events.iter_mut().filter(|it| (it.kind, it.config) == tracepoint) {
                    event.name.get_or_insert_with(|| String::from_utf8_lossy(fields.text()).into());
                }
            }
            file::RECORD_BUILD_ID => self.add_build_id(header, fields)?,
            file::RECORD_EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (NAME, Some(event)) = (fields.u64()?, self.event_with(fields.u64()?)) {
                    self.events[event].name = Some(String::from_utf8_lossy(fields.text()).into());
                }
            }
            file::RECORD_FEATURE => self.add_feature(fields.u64()?, fields.rest)?,
            _ => {}
        }
        Some(())
    }

    pub(super) fn add_feature(&mut self, number: u64, bytes: &[u8]) -> Option<()> {
        let mut fields = self.fields(bytes);
        match number {
            feature::BUILD_ID => {
                while let Some(header) = Header::parse(fields.rest, self.big_endian) {
                    let record = fields.bytes(header.size as u64)?.get(Header::BYTES..)?;
                    self.add_build_id(header, self.fields(record))?;
                }
            }
            feature::VERSION => self.has_whole_chains = string(&mut fields)?.starts_with(file::WRITER),
            feature::RELEASE => self.release = Some(string(&mut fields)?),
            feature::ARCH => self.arch = Some(string(&mut fields)?),
            feature::EVENT_DESCRIPTIONS => {
                let (count, attributes_size) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    fields.bytes(attributes_size.into())?;
                    let (id_count, name) = (fields.u32()?, string(&mut fields)?);
                    let event = fields.words(id_count.into())?.u64().and_then(|id| self.event_with(id));
                    self.events.get_mut(event.unwrap_or(index))?.name =
                        Some(name).filter(|it| !it.is_empty());
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_build_id(&mut self, header: Header, mut fields: Fields<'_>) -> Option<()> {
        let (_pid, room) = (fields.u32()?, fields.bytes(24)?);
        let mut id = &room[..20];
        if header.misc & file::HAS_BUILD_ID_SIZE != 0 {
            id = id.get(..room[20].into())?;
        } else {
            // Shorter ids were padded before their size was recorded.
            while let Some(shorter) = id.strip_suffix(&[0; 4]) {
                id = shorter;
            }
        }
        if !header.is_of_guest() {
            self.build_ids.insert(fields.text().to_vec(), id.to_vec());
        }
        Some(())
    }
}
