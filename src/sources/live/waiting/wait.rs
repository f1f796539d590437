//! Turns a wait into samples of the views `off-cpu` and `mutex`.

use crate::linux::procfs::{State, SystemCall};
use crate::pipeline::{LabelValue, Labels, RawSample, ViewId};
use crate::sources::live::sampling::{Report, Reports};

// The system calls that wait on a futex. The second takes a list of them.
const FUTEX: i64 = libc::SYS_futex;
const FUTEX_WAITV: i64 = 449;
const FUTEX_WAIT: i64 = 455;

/// Those of the two views that a run has.
#[derive(Clone, Copy, Default)]
pub(crate) struct WaitViews {
    pub off_cpu: Option<ViewId>,
    pub mutex: Option<ViewId>,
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

/// Why a thread was off the CPU.
pub(super) struct Cause {
    pub state: State,
    pub call: Option<SystemCall>,
    pub waker: Option<Waker>,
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

    /// The labels for the view `mutex`, if it belongs there.
    fn lock(&self) -> Option<Labels> {
        let SystemCall { number, argument } = self.call.filter(|_| self.state == State::Sleeping)?;
        let address = match number {
            FUTEX | FUTEX_WAIT => format!("{argument:#x}"),
            FUTEX_WAITV => "[several]".into(),
            _ => return None,
        };
        Some(Labels::from([("lock".into(), LabelValue::Text(address.into()))]))
    }
}

impl WaitViews {
    /// Reports `amount` at the time, thread and stacks of `place`.
    pub(super) fn report(self, place: RawSample, cause: &Cause, amount: Amount, reports: &mut Reports) {
        let (count, nanoseconds) = (amount.waits, amount.nanoseconds as i64);
        let mut add = |mut sample: RawSample, view, values, labels: Labels| {
            sample.labels.remove("state");
            sample.labels.extend(labels);
            reports.push((sample.time, Report::Sample(RawSample { view, count, values, ..sample })));
        };
        if nanoseconds == 0 {
            return;
        }
        if let Some((view, labels)) = self.mutex.and_then(|view| Some((view, cause.lock()?))) {
            add(place.clone(), view, [count as i64, nanoseconds][..].into(), labels);
        }
        if let Some(view) = self.off_cpu {
            add(place, view, [nanoseconds][..].into(), cause.labels());
        }
    }
}
