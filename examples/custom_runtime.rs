//! Adds a language from outside the crate. The program starts a copy of itself that runs a toy interpreter,
//! reads that interpreter's frames from its memory, and finds them merged among the native ones.
#![expect(clippy::disallowed_methods, reason = "it starts a program")]

use std::borrow::Cow;
use std::error::Error;
use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use stackreel::pipeline::{
    Anchor, FrameKind, Language, Location, ManagedFrame, ManagedStack, RuntimeAddress, Symbol, Time,
};
use stackreel::runtimes::{Build, ElfFile, Instance, Memory, Runtime, ThreadFrames};
use stackreel::sinks::{FileSink, Format};
use stackreel::sources::{Live, Replay, Target};
use stackreel::{Profile, Profiler};

// The interpreter.

/// The script: a function on each line, which calls the next. The built-in `each` calls back into the script.
const SCRIPT: [&str; 5] = ["start", "load", "each", "handle", "read_line"];

/// A frame lies on the native stack of the `toy_eval` that runs it.
#[repr(C)]
struct ToyFrame {
    caller: usize,
    name: *const u8,
    name_length: usize,
    line: usize,
}

/// The address of the innermost frame.
#[unsafe(no_mangle)]
static TOY_TOP: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
fn toy_eval(line: usize) {
    let (name, caller) = (SCRIPT[line - 1], TOY_TOP.load(Ordering::SeqCst));
    let frame = ToyFrame { caller, name: name.as_ptr(), name_length: name.len(), line };
    TOY_TOP.store((&raw const frame).expose_provenance(), Ordering::SeqCst);
    match SCRIPT[line] {
        "each" => builtin_each(line + 2),
        "read_line" => builtin_read_line(),
        _ => toy_eval(line + 1),
    }
    TOY_TOP.store(black_box(&frame).caller, Ordering::SeqCst);
}

#[inline(never)]
fn builtin_each(callback: usize) {
    (0..black_box(1)).for_each(|_| toy_eval(callback));
}

/// Tells the parent that it has come here, and waits until the parent closes the pipe.
#[inline(never)]
fn builtin_read_line() {
    let _ = std::io::stdout().write_all(b"\n").and_then(|()| std::io::stdin().read(&mut [0]));
}

// What stackreel needs to read it.

/// `toy_eval` only repeats what the toy's frames say, so it is hidden.
static TOY: Language = Language::new("Toy", "toy").hiding(|location, is_interpreter| {
    let is_plumbing =
        is_interpreter && location.symbols.last().is_some_and(|it| it.function.ends_with("toy_eval"));
    (!is_plumbing).then_some(Cow::Borrowed(location))
});

struct Toy;

/// The addresses of `TOY_TOP` and of some code: in the file for a `Build`, and in a process for an
/// `Instance`.
struct Addresses {
    top: u64,
    code: u64,
}

impl Runtime for Toy {
    fn name(&self) -> &'static str {
        TOY.name()
    }

    fn language(&self) -> Option<&'static Language> {
        Some(&TOY)
    }

    fn recognise(&self, file: &ElfFile<'_>) -> Result<Option<Arc<dyn Build>>, String> {
        let found = file.symbol("TOY_TOP").zip(file.section(".text"));
        Ok(found.map(|(top, text)| Arc::new(Addresses { top, code: text.start }) as _))
    }
}

impl Build for Addresses {
    fn instance(self: Arc<Self>, _pid: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(Self { top: self.top + bias, code: self.code + bias })
    }
}

impl Instance for Addresses {
    /// The process is not stopped, so its memory may hold anything, and all reads are bounded.
    fn frames(&mut self, memory: &dyn Memory, _: Time, _tid: u32, _with_task: bool) -> Option<ThreadFrames> {
        let mut stack = ManagedStack::new(&TOY);
        let mut frame = memory.word(self.top)?;
        while frame != 0 && stack.frames.len() < 1000 {
            let [caller, name, length, line] =
                [0, 8, 16, 24].map(|field| memory.word(frame.wrapping_add(field)));
            let mut text = vec![0; length?.min(256) as usize];
            memory.read(name?, &mut text)?;
            let mut symbol = Symbol::new(&String::from_utf8_lossy(&text));
            (symbol.file, symbol.line) = (Some("script.toy".into()), line? as u32);
            let mut location = Location::new(FrameKind::Managed(&TOY));
            location.symbols.push(symbol);
            stack.frames.push(ManagedFrame { location: location.into(), anchor: Anchor::Stack(frame) });
            frame = caller?;
        }
        (stack.interpreter, stack.is_cut) = (RuntimeAddress(self.code), frame != 0);
        Some(ThreadFrames::new(stack))
    }
}

/// The only thread's frames from the root on, without those of the standard library and libc.
fn own_frames(profile: &Profile) -> Vec<String> {
    let names = profile.frames(profile.tables()[0].rows[0].stack).filter_map(|it| it.names().next_back());
    let own = names.filter(|name| name.starts_with("custom_runtime::") || name.contains(".toy"));
    let mut own: Vec<_> =
        own.filter(|name| !name.contains("closure")).map(|it| it.replace("custom_runtime::", "")).collect();
    own.reverse();
    own
}

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().len() > 1 {
        toy_eval(black_box(1));
        return Ok(());
    }
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.arg("interpret").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;

    let folder = tempfile::tempdir()?;
    let capture = folder.path().join("toy.reel");
    let events = Live::new().runtime(&Toy).dump(Target::Processes(vec![child.id()]))?.take();
    let profile = Profiler::builder(events).sink(FileSink::new(&capture, Format::Capture)?).run()?;
    child.wait()?;

    let frames = own_frames(&profile);
    println!("{}", frames.join("\n"));
    let expected = [
        "main",
        "start (script.toy:1)",
        "load (script.toy:2)",
        "builtin_each",
        "handle (script.toy:4)",
        "builtin_read_line",
    ];
    assert_eq!(frames, expected);
    assert_eq!(profile.quality().truncated, 0);

    // The process is gone, and the capture has all that was read of it.
    let replayed = Profiler::builder(Replay::new().language(&TOY).file(&capture)?).run()?;
    assert_eq!(own_frames(&replayed), expected);
    Ok(())
}
