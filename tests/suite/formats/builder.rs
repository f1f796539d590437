//! Makes perf.data of any shape, without the crate's help. A fuzz target uses it too.

use perf_event_open_sys::bindings as sys;

// Positions among an event's flags.
pub const FREQUENCY: u64 = 1 << 10;
pub const SAMPLE_ID_ALL: u64 = 1 << 18;

pub const USER: u16 = sys::PERF_RECORD_MISC_USER as u16;
pub const COMPRESSED: u32 = 81;
pub const COMPRESSED_2: u32 = 83;
/// The program `app` is mapped here, from its first byte.
pub const CODE: u64 = 0x40_0000;
pub const PID: u32 = 7;

#[derive(Clone, Debug, Default)]
pub struct Bytes {
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Bytes {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend(bytes);
        self
    }

    fn numbers<T: Into<u64> + Copy>(mut self, numbers: &[T]) -> Self {
        for &number in numbers {
            let mut bytes = number.into().to_le_bytes()[..size_of::<T>()].to_vec();
            if self.big_endian {
                bytes.reverse();
            }
            self.bytes.extend(bytes);
        }
        self
    }

    pub fn words(self, words: &[u64]) -> Self {
        self.numbers(words)
    }

    pub fn halves(self, halves: &[u32]) -> Self {
        self.numbers(halves)
    }

    pub fn text(self, text: &str) -> Self {
        self.raw(text.as_bytes()).raw(&[0; 8][text.len() % 8..])
    }

    fn string(self, text: &str) -> Self {
        self.halves(&[text.len() as u32 / 8 * 8 + 8]).text(text)
    }

    fn record(self, kind: u32, misc: u16, body: &[u8]) -> Self {
        self.halves(&[kind]).numbers(&[misc, (8 + body.len()) as u16]).raw(body)
    }

    fn when(self, is_present: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if is_present { add(self) } else { self }
    }
}

/// A `perf_event_attr`, and the name that the file gives it.
#[derive(Clone, Debug)]
pub struct Attributes {
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub interval: u64,
    pub flags: u64,
    pub fields: u32,
    pub read_format: u32,
    pub branch_type: u32,
    pub registers: u64,
}

impl Attributes {
    /// The software event `config`, with the fields that `perf record -g` asks for.
    pub fn new(name: &str, config: u32) -> Self {
        let fields = sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;
        Self {
            name: name.into(),
            kind: sys::PERF_TYPE_SOFTWARE,
            config: config.into(),
            interval: 1000,
            flags: SAMPLE_ID_ALL,
            fields: fields | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN,
            read_format: 0,
            branch_type: 0,
            registers: 0,
        }
    }

    pub fn clock() -> Self {
        Self::new("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK)
    }

    pub fn with(self, fields: u32) -> Self {
        Self { fields: self.fields | fields, ..self }
    }

    fn has(&self, field: u32) -> bool {
        self.fields & field != 0
    }
}

/// Of these values, a record gets those that its event asks for.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub event: usize,
    pub mode: u16,
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    pub period: u64,
    /// What each event has counted so far.
    pub counts: Vec<u64>,
    pub chain: Vec<u64>,
    /// Where each branch was taken from.
    pub branches: Vec<u64>,
    pub abi: u32,
    pub registers: Vec<u64>,
    pub stack: Vec<u8>,
}

impl Sample {
    /// One with a period of 10, in `app`.
    pub fn at(time: u64) -> Self {
        Self { mode: USER, ip: CODE + 0x10, pid: PID, tid: PID, time, period: 10, ..Self::default() }
    }
}

/// What fields that a profile has no use for are filled with.
const NOISE: u64 = 0x0123_4567_89ab_cdef;

fn id(event: usize) -> u64 {
    100 + event as u64
}

#[derive(Clone, Debug)]
pub struct PerfFile {
    pub big_endian: bool,
    /// Whether perf's `unsigned long` had 32 bits.
    pub has_short_words: bool,
    pub attributes_size: u32,
    pub arch: String,
    pub events: Vec<Attributes>,
    pub records: Vec<u8>,
}

impl PerfFile {
    pub fn new(big_endian: bool, events: &[Attributes]) -> Self {
        let (arch, events, records) = (std::env::consts::ARCH.into(), events.into(), Vec::new());
        Self { big_endian, has_short_words: false, attributes_size: 128, arch, events, records }
    }

    /// One in which `app` is running.
    pub fn of(big_endian: bool, events: &[Attributes]) -> Self {
        let mut file = Self::new(big_endian, events);
        file.exec(1, PID, "app").map(2, PID, CODE, "app");
        file
    }

    pub fn plain() -> Self {
        Self::of(false, &[Attributes::clock()])
    }

    pub fn bytes(&self) -> Bytes {
        Bytes { bytes: Vec::new(), big_endian: self.big_endian }
    }

    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.records.extend(self.bytes().record(kind, misc, body).bytes);
        self
    }

    pub fn round(&mut self) -> &mut Self {
        self.record(68, 0, &[])
    }

    /// A record of the first event's that is no sample.
    pub fn side_band(&mut self, time: u64, kind: u32, misc: u16, body: Bytes) -> &mut Self {
        let has = |field| self.events[0].flags & SAMPLE_ID_ALL != 0 && self.events[0].has(field);
        let body = body
            .when(has(sys::PERF_SAMPLE_TID), |it| it.halves(&[PID, PID]))
            .when(has(sys::PERF_SAMPLE_TIME), |it| it.words(&[time]))
            .when(has(sys::PERF_SAMPLE_ID), |it| it.words(&[id(0)]))
            .when(has(sys::PERF_SAMPLE_STREAM_ID), |it| it.words(&[NOISE]))
            .when(has(sys::PERF_SAMPLE_CPU), |it| it.words(&[0]))
            .when(has(sys::PERF_SAMPLE_IDENTIFIER), |it| it.words(&[id(0)]));
        self.record(kind, misc, &body.bytes)
    }

    pub fn exec(&mut self, time: u64, pid: u32, name: &str) -> &mut Self {
        let body = self.bytes().halves(&[pid, pid]).text(name);
        self.side_band(time, sys::PERF_RECORD_COMM, sys::PERF_RECORD_MISC_COMM_EXEC as u16, body)
    }

    /// A fork or an exit of a task whose parent is [`PID`].
    pub fn task(&mut self, time: u64, kind: u32, pid: u32, tid: u32) -> &mut Self {
        self.side_band(time, kind, 0, self.bytes().halves(&[pid, PID, tid, PID]).words(&[time]))
    }

    /// Maps a page. A path that is not absolute keeps this machine's files out of the result.
    pub fn map(&mut self, time: u64, pid: u32, start: u64, path: &str) -> &mut Self {
        let body = self.bytes().halves(&[pid, pid]).words(&[start, 0x1000, 0, 0, 0, 0]).halves(&[5, 2]);
        self.side_band(time, sys::PERF_RECORD_MMAP2, USER, body.text(path))
    }

    pub fn sample(&mut self, sample: Sample) -> &mut Self {
        let event = &self.events[sample.event];
        let has = |field| event.has(field);
        let (branches, stack) = (sample.branches.len(), sample.stack.len());
        let body = self
            .bytes()
            .when(has(sys::PERF_SAMPLE_IDENTIFIER), |it| it.words(&[id(sample.event)]))
            .when(has(sys::PERF_SAMPLE_IP), |it| it.words(&[sample.ip]))
            .when(has(sys::PERF_SAMPLE_TID), |it| it.halves(&[sample.pid, sample.tid]))
            .when(has(sys::PERF_SAMPLE_TIME), |it| it.words(&[sample.time]))
            .when(has(sys::PERF_SAMPLE_ADDR), |it| it.words(&[NOISE]))
            .when(has(sys::PERF_SAMPLE_ID), |it| it.words(&[id(sample.event)]))
            .when(has(sys::PERF_SAMPLE_STREAM_ID), |it| it.words(&[NOISE]))
            .when(has(sys::PERF_SAMPLE_CPU), |it| it.halves(&[sample.cpu, 0]))
            .when(has(sys::PERF_SAMPLE_PERIOD), |it| it.words(&[sample.period]))
            .when(has(sys::PERF_SAMPLE_READ), |it| counters(it, event.read_format, &sample.counts))
            .when(has(sys::PERF_SAMPLE_CALLCHAIN), |it| {
                it.words(&[sample.chain.len() as u64]).words(&sample.chain)
            })
            .when(has(sys::PERF_SAMPLE_RAW), |it| it.halves(&[12]).raw(b"twelve bytes"))
            .when(has(sys::PERF_SAMPLE_BRANCH_STACK), |it| {
                let has = |flag| event.branch_type & flag != 0;
                it.words(&[branches as u64])
                    .when(has(sys::PERF_SAMPLE_BRANCH_HW_INDEX), |it| it.words(&[NOISE]))
                    .words(&sample.branches.iter().flat_map(|from| [*from, NOISE, NOISE]).collect::<Vec<_>>())
                    .when(has(sys::PERF_SAMPLE_BRANCH_COUNTERS), |it| it.words(&vec![NOISE; branches]))
            })
            .when(has(sys::PERF_SAMPLE_REGS_USER), |it| {
                it.words(&[sample.abi.into()]).words(&sample.registers)
            })
            .when(has(sys::PERF_SAMPLE_STACK_USER), |it| match stack as u64 {
                0 => it.words(&[0]),
                // The kernel fills only part of the room.
                size => it.words(&[size + 8]).raw(&sample.stack).words(&[NOISE, size]),
            })
            // Each later field is a word, or can be an empty list.
            .words(&vec![0; (event.fields & LATER_FIELDS).count_ones() as usize]);
        self.record(sys::PERF_RECORD_SAMPLE, sample.mode, &body.bytes)
    }

    pub fn samples(&mut self, times: impl IntoIterator<Item = u64>) -> &mut Self {
        times.into_iter().fold(self, |file, time| file.sample(Sample::at(time)))
    }

    /// Packs the records so far as `perf record -z` does: one stream that never ends, in pieces.
    pub fn compress(&mut self, kind: u32, piece_bytes: usize) -> &mut Self {
        let mut stream = zstd::Encoder::new(Vec::new(), 1).unwrap();
        std::io::Write::write_all(&mut stream, &std::mem::take(&mut self.records)).unwrap();
        std::io::Write::flush(&mut stream).unwrap();
        for piece in stream.get_ref().chunks(piece_bytes) {
            let padded = self.bytes().words(&[piece.len() as u64]).raw(piece).raw(&[0; 8][piece.len() % 8..]);
            self.record(kind, 0, if kind == COMPRESSED_2 { &padded.bytes } else { piece });
        }
        self
    }

    fn attributes(&self, it: &Attributes) -> Vec<u8> {
        let flags = if self.big_endian { it.flags.reverse_bits() } else { it.flags };
        let head = self.bytes().halves(&[it.kind, self.attributes_size]).words(&[it.config, it.interval]);
        let head = head.words(&[it.fields.into(), it.read_format.into(), flags]);
        let mut bytes = head.words(&[0, 0, 0, it.branch_type.into(), it.registers]).bytes;
        bytes.resize(self.attributes_size as usize, 0);
        bytes
    }

    /// The host's name, the architecture and the events' names, by their numbers.
    fn features(&self) -> [(u64, Bytes); 3] {
        let head = self.bytes().halves(&[self.events.len() as u32, self.attributes_size]);
        let names = self.events.iter().enumerate().fold(head, |bytes, (index, event)| {
            bytes.raw(&self.attributes(event)).halves(&[1]).string(&event.name).words(&[id(index)])
        });
        [(3, self.bytes().string("host")), (6, self.bytes().string(&self.arch)), (12, names)]
    }

    fn magic(&self) -> Bytes {
        self.bytes().words(&[u64::from_le_bytes(*b"PERFILE2")])
    }

    /// The offset in [`Self::file`] of the record that is added next.
    pub fn offset(&self) -> usize {
        104 + self.events.len() * (8 + self.attributes_size as usize + 16) + self.records.len()
    }

    pub fn file(&self) -> Vec<u8> {
        let (count, entry) = (self.events.len() as u64, u64::from(self.attributes_size) + 16);
        let (end, size, features) = (self.offset() as u64, self.records.len() as u64, self.features());
        let bits: u32 = features.iter().map(|(number, _)| 1 << number).sum();
        let head = self.magic().words(&[104, entry, 104 + 8 * count, entry * count, end - size, size, 0, 0]);
        let head = if self.has_short_words { head.halves(&[bits, 0]) } else { head.words(&[bits.into()]) };
        let mut bytes = head.words(&[0; 3]).words(&(0..self.events.len()).map(id).collect::<Vec<_>>());
        for (event, index) in self.events.iter().zip(0..) {
            bytes = bytes.raw(&self.attributes(event)).words(&[104 + 8 * index, 8]);
        }
        bytes = bytes.raw(&self.records);
        let mut start = end + 16 * features.len() as u64;
        for (_, feature) in &features {
            bytes = bytes.words(&[start, feature.bytes.len() as u64]);
            start += feature.bytes.len() as u64;
        }
        features.iter().fold(bytes, |bytes, (_, feature)| bytes.raw(&feature.bytes)).bytes
    }

    /// The file before perf has ended: with no features, and no size for its records.
    pub fn unfinished(&self) -> Vec<u8> {
        let mut bytes = self.file();
        bytes[48..56].fill(0);
        bytes.truncate(self.offset());
        bytes
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = self.magic().words(&[16]);
        for (index, event) in self.events.iter().enumerate() {
            bytes = bytes.record(64, 0, &self.bytes().raw(&self.attributes(event)).words(&[id(index)]).bytes);
        }
        for (number, feature) in self.features() {
            bytes = bytes.record(80, 0, &self.bytes().words(&[number]).raw(&feature.bytes).bytes);
        }
        bytes.raw(&self.records).bytes
    }
}

const LATER_FIELDS: u32 = sys::PERF_SAMPLE_WEIGHT
    | sys::PERF_SAMPLE_DATA_SRC
    | sys::PERF_SAMPLE_TRANSACTION
    | !(sys::PERF_SAMPLE_REGS_INTR - 1);

/// `struct read_format`.
fn counters(bytes: Bytes, format: u32, counts: &[u64]) -> Bytes {
    let has = |part| format & part != 0;
    let times = |bytes: Bytes| {
        bytes
            .when(has(sys::PERF_FORMAT_TOTAL_TIME_ENABLED), |it| it.words(&[NOISE]))
            .when(has(sys::PERF_FORMAT_TOTAL_TIME_RUNNING), |it| it.words(&[NOISE]))
    };
    let is_group = has(sys::PERF_FORMAT_GROUP);
    let bytes = bytes.when(is_group, |it| times(it.words(&[counts.len() as u64])));
    counts.iter().enumerate().fold(bytes, |bytes, (event, count)| {
        bytes
            .words(&[*count])
            .when(!is_group, times)
            .when(has(sys::PERF_FORMAT_ID), |it| it.words(&[id(event)]))
            .when(has(sys::PERF_FORMAT_LOST), |it| it.words(&[0]))
    })
}
