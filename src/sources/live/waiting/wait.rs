//! Turns a wait into samples of the views `off-cpu`, `mutex` and `lock-holders`.

use super::calls::{label_wait, sleeping_in, wait_at};
use crate::linux::procfs::{State, SystemCall};
use crate::pipeline::{
    End, Futex, FutexWait, LOCK_LABEL, LabelValue, Labels, RawSample, STATE_LABEL, Time, ViewId, WAITER_LABEL,
};
use crate::sources::live::sampling::{Report, Reports};

/// Those of the three views that a run has.
#[derive(Clone, Copy, Default)]
pub(crate) struct WaitViews {
    pub off_cpu: Option<ViewId>,
    pub mutex: Option<ViewId>,
    pub holders: Option<ViewId>,
    /// See [`FutexWait::names_waiter`].
    pub names_waiters: bool,
}

/// Some waits of one thread, in one place.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub waits: u64,
    pub nanoseconds: u64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { waits: self.waits + other.waits, nanoseconds: self.nanoseconds + other.nanoseconds }
    }
}

pub(super) enum Waker {
    /// The id is 0 if it is outside this PID namespace.
    Thread(u32, String),
    Interrupt,
}

/// What only tracing tells of a wait on a futex; see [`FutexWait`].
#[derive(Clone, Copy, Default)]
pub(super) struct FutexTrace {
    pub since: Time,
    pub end: End,
    pub parked_on: u64,
}

/// Why a thread was off the CPU.
pub(super) struct Cause {
    pub state: State,
    pub call: Option<SystemCall>,
    pub waker: Option<Waker>,
    pub trace: FutexTrace,
}

impl Cause {
    fn labels(&self) -> Labels {
        let mut labels = self.state.labels();
        let name = match &self.waker {
            None => return labels,
            Some(Waker::Interrupt) => "[interrupt]",
            Some(Waker::Thread(0, _)) => "[outside]",
            Some(Waker::Thread(tid, name)) => {
                labels.insert("waker_tid".into(), LabelValue::Number((*tid).into()));
                name
            }
        };
        labels.insert("waker".into(), LabelValue::Text(name.into()));
        labels
    }
}

impl WaitViews {
    /// Reports `amount` at the time, thread and stacks of `place`.
    pub(super) fn report(self, mut place: RawSample, cause: &Cause, amount: Amount, reports: &mut Reports) {
        let (count, nanoseconds) = (amount.waits, amount.nanoseconds as i64);
        let mut add = |mut sample: RawSample, view, values, labels: Labels| {
            sample.labels.remove(STATE_LABEL);
            sample.labels.extend(labels);
            reports.push((sample.time, Report::Sample(RawSample { view, count, values, ..sample })));
        };
        if nanoseconds == 0 {
            return;
        }
        let call = sleeping_in(cause.state, cause.call);
        let FutexTrace { since, end, parked_on } = cause.trace;
        let (holders, names_waiter) = (self.holders, self.names_waiters);
        let futex = call.and_then(|it| wait_at(&place, it)).map(|it| FutexWait {
            since,
            // Tracing sees only the wake-ups that futexes make.
            end: if call.is_some_and(|it| it.number == libc::SYS_ppoll) { End::Unknown } else { end },
            parked_on,
            holders,
            names_waiter,
            ..it
        });
        // The pipeline names the lock, or drops the sample if it is for none.
        if let Some((view, wait)) = self.mutex.zip(futex) {
            let sample = RawSample { futex: Some(Box::new(Futex::Wait(wait))), ..place.clone() };
            let labels = Labels::from([(LOCK_LABEL.into(), LabelValue::Text("".into()))]);
            add(sample, view, [count as i64, nanoseconds][..].into(), labels);
        }
        if let Some(view) = self.off_cpu {
            label_wait(&mut place, call, futex);
            add(place, view, [nanoseconds][..].into(), cause.labels());
        }
    }

    /// Reports the stack of a thread that woke the thread `waiter`, which had waited `since` then.
    pub(super) fn report_release(
        self,
        mut sample: RawSample,
        waiter: u32,
        since: Time,
        reports: &mut Reports,
    ) {
        let Some(view) = self.holders else { return };
        sample
            .labels
            .extend(self.names_waiters.then(|| (WAITER_LABEL.into(), LabelValue::Number(waiter.into()))));
        let futex = Some(Box::new(Futex::Release { waiter, since }));
        reports.push((
            sample.time,
            Report::Sample(RawSample { view, count: 0, values: [0, 0][..].into(), futex, ..sample }),
        ));
    }
}
