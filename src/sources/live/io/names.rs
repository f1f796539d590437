//! Words for the numbers in a call's record: the call, its flags and its error.

use std::sync::Arc;

use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::calls::numbered;
use super::layout::{MAX_CALLS, NO_FLAGS};
use crate::pipeline::{Family, FileCall};

/// So many numbers without a name are told apart, so that a program that tries all takes no more memory.
const MAX_UNKNOWN_NUMBERS: usize = 1024;

/// Flags that imply others come before them.
const FLAGS: &[(i32, &str)] = &[
    (libc::O_CREAT, "O_CREAT"),
    (libc::O_EXCL, "O_EXCL"),
    (libc::O_NOCTTY, "O_NOCTTY"),
    (libc::O_TRUNC, "O_TRUNC"),
    (libc::O_APPEND, "O_APPEND"),
    (libc::O_NONBLOCK, "O_NONBLOCK"),
    (libc::O_SYNC, "O_SYNC"),
    (libc::O_DSYNC, "O_DSYNC"),
    (libc::O_ASYNC, "O_ASYNC"),
    (libc::O_DIRECT, "O_DIRECT"),
    (libc::O_TMPFILE, "O_TMPFILE"),
    (libc::O_DIRECTORY, "O_DIRECTORY"),
    (libc::O_NOFOLLOW, "O_NOFOLLOW"),
    (libc::O_NOATIME, "O_NOATIME"),
    (libc::O_CLOEXEC, "O_CLOEXEC"),
    (libc::O_PATH, "O_PATH"),
];

pub(super) struct Names {
    /// By index in the programs' table.
    calls: Vec<(Arc<str>, Family)>,
    unknown_calls: FxHashMap<u32, Arc<str>>,
    flags: FxHashMap<i32, Arc<str>>,
    errors: FxHashMap<i64, Arc<str>>,
}

impl Names {
    pub(super) fn new() -> Self {
        let calls = numbered().into_iter().map(|call| (call.name.into(), call.family)).collect();
        let (unknown_calls, flags, errors) = Default::default();
        Self { calls, unknown_calls, flags, errors }
    }

    /// The call with this index, on no file. One that has no name is called by its `number`, as strace does.
    pub(super) fn call(&mut self, index: usize, number: Option<u32>) -> FileCall {
        let (mut name, family) = self.calls[index % MAX_CALLS].clone();
        if let Some(number) = number.filter(|_| &*name == FileCall::UNKNOWN_CALL)
            && (self.unknown_calls.len() < MAX_UNKNOWN_NUMBERS || self.unknown_calls.contains_key(&number))
        {
            let describe = || format!("{}{number:x}", FileCall::NUMBERED_CALL).into();
            name = self.unknown_calls.entry(number).or_insert_with(describe).clone();
        }
        FileCall { family: Some(family), ..FileCall::new(name, None) }
    }

    /// `O_LARGEFILE`, which the kernel sets for every 64-bit program, is left out with its private bits.
    pub(super) fn flags(&mut self, bits: u32) -> Option<Arc<str>> {
        let known = FLAGS.iter().fold(3, |known, (flag, _)| known | flag);
        let describe = |bits: &i32| {
            let (mut text, mut left) =
                (["O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE"][*bits as usize & 3].to_owned(), *bits);
            for (flag, name) in FLAGS {
                if left & flag == *flag {
                    left &= !flag;
                    text.extend(["|", name]);
                }
            }
            text.into()
        };
        (bits != NO_FLAGS).then(|| self.flags.entry(bits as i32 & known).or_insert_with_key(describe).clone())
    }

    pub(super) fn error(&mut self, result: i64) -> Option<Arc<str>> {
        let describe = || match (-result, Errno::from_raw(-result as i32)) {
            // A call that a signal interrupts ends in one of these, and then begins again or gives EINTR.
            (512, _) => "ERESTARTSYS".into(),
            (513, _) => "ERESTARTNOINTR".into(),
            (514, _) => "ERESTARTNOHAND".into(),
            (516, _) => "ERESTART_RESTARTBLOCK".into(),
            (number, Errno::UnknownErrno) => format!("errno {number}").into(),
            (_, errno) => format!("{errno:?}").into(),
        };
        (-4095..0).contains(&result).then(|| self.errors.entry(result).or_insert_with(describe).clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_hides_those_that_it_implies() {
        let flags = |bits: i32| Names::new().flags(bits as u32).map(|it| it.to_string());
        assert_eq!(flags(libc::O_CLOEXEC).unwrap(), "O_RDONLY|O_CLOEXEC");
        assert_eq!(flags(libc::O_RDWR | libc::O_SYNC | libc::O_TMPFILE).unwrap(), "O_RDWR|O_SYNC|O_TMPFILE");
        assert_eq!(flags(libc::O_WRONLY | libc::O_DSYNC).unwrap(), "O_WRONLY|O_DSYNC");
        assert_eq!(flags(-1), None);
    }

    #[test]
    fn only_small_negative_results_are_errors() {
        let errors = [-2, -512, -999, 0, -4096, i64::MIN].map(|it| Names::new().error(it));
        let expected = [Some("ENOENT"), Some("ERESTARTSYS"), Some("errno 999"), None, None, None];
        assert_eq!(errors.each_ref().map(|it| it.as_deref()), expected);
    }
}
