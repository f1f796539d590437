//! Says what a sleeping thread waits for, as far as its system call shows that.

use crate::linux::procfs::{State, SystemCall};
use crate::pipeline::{Futex, FutexWait, LabelValue, RawSample, WAIT_LABEL};

// The newer calls that wait on a futex. The first takes a list of them.
const FUTEX_WAITV: i64 = 449;
const FUTEX_WAIT: i64 = 455;
const EPOLL_PWAIT2: i64 = 441;

/// The call in which a thread in `state` sleeps.
pub(super) fn sleeping_in(state: State, call: Option<SystemCall>) -> Option<SystemCall> {
    call.filter(|_| state == State::Sleeping)
}

/// What the arguments of `call` say, if it waits on a futex.
pub(super) fn futex_wait(
    SystemCall { number, arguments: [address, second, third] }: SystemCall,
) -> Option<FutexWait> {
    let (address, operation, expected) = match number {
        libc::SYS_futex => (Some(address), second as u32, third as u32),
        FUTEX_WAIT => (Some(address), libc::FUTEX_WAIT_BITSET as u32, second as u32),
        FUTEX_WAITV => (None, libc::FUTEX_WAIT as u32, 0),
        _ => return None,
    };
    Some(FutexWait { address, operation, expected, ..FutexWait::default() })
}

/// As [`futex_wait`], for the thread at `place`. Up to Ruby 3.2, the main thread and one other wait for a `Mutex` in
/// `ppoll`, so that they see signals too.
pub(super) fn wait_at(place: &RawSample, call: SystemCall) -> Option<FutexWait> {
    let is_for_lock = || place.managed.as_ref().is_some_and(|it| it.takes_scheduled_lock());
    futex_wait(call).or_else(|| (call.number == libc::SYS_ppoll && is_for_lock()).then(FutexWait::default))
}

/// The value of the label `wait` for a call in which threads idle. A `read` or a `write` has none.
fn idle_kind(number: i64) -> Option<&'static str> {
    Some(match number {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => "sleep",
        libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait | EPOLL_PWAIT2 => "poll",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait => "poll",
        libc::SYS_accept | libc::SYS_accept4 => "accept",
        // Opening a FIFO sleeps until its other end is opened. A wait for a disk is in another state.
        libc::SYS_openat => "open",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => "open",
        libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => "signal",
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => "signal",
        libc::SYS_wait4 | libc::SYS_waitid => "child",
        _ => return None,
    })
}

/// Gives a sample of `off-cpu` or `wall` the label `wait`, or else the `futex` from which the pipeline makes that.
pub(super) fn label_wait(sample: &mut RawSample, call: Option<SystemCall>, futex: Option<FutexWait>) {
    sample.futex = futex.map(|it| Box::new(Futex::Wait(it)));
    let kind = call.and_then(|it| idle_kind(it.number));
    sample.labels.extend(kind.map(|it| (WAIT_LABEL.into(), LabelValue::Text(it.into()))));
}
