//! The mode `--profile`: samples of the time on a CPU, or of another perf event.

mod ebpf;
mod perf;
mod skipped;
mod steal;

pub(crate) use ebpf::CpuSampler;
pub(crate) use perf::PerfSampler;

use super::sampling::{LiveError, Setup, perf_scope};
use super::waiting::ClockedSampler;
use super::{EmptyRun, Live, Mode, ModeSpec};
use crate::linux::perf::Settings;
use crate::pipeline::View;

pub(super) static MODE: ModeSpec = ModeSpec {
    views: |mode, options| vec![view(mode, options)],
    open,
    works_without_perf: |_| false,
    why_empty: |view, run| Some(why_empty(view, run)),
};

fn view(mode: Mode, options: &Live) -> View {
    if let Mode::Event(counter) = mode { counter.view() } else { View::on_cpu(options.period()) }
}

fn open(mode: Mode, options: &Live, setup: &mut Setup<'_>) -> Result<(), LiveError> {
    let (plan, view) = (setup.plan, setup.view(&view(mode, options).name));
    let counter = if let Mode::Event(counter) = mode { Some(counter) } else { None };
    if let Some(counter) = counter {
        let settings = Settings::trigger(Some(counter), plan.period).user_only(true);
        perf_scope::try_event(settings, plan).map_err(|cause| match cause.raw_os_error() {
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL) => LiveError::NoCounter(counter),
            _ => LiveError::PerfEvents(cause),
        })?;
    }
    match setup.kernel {
        Some(_) => setup.add(CpuSampler::open(plan, view, counter).map_err(LiveError::Ebpf)?),
        None => match PerfSampler::open(plan, view, counter, None).map_err(LiveError::PerfEvents)? {
            perf if counter.is_some() => setup.add(perf),
            perf => setup.add(ClockedSampler::new(perf, view, plan.runtimes.clone())),
        },
    }
    Ok(())
}

fn why_empty(view: &View, run: &EmptyRun) -> String {
    if view.name != View::ON_CPU {
        return "the event was too rare".into();
    }
    let (used, milliseconds) = (run.cpu_time(), |nanoseconds| nanoseconds as f64 / 1e6);
    let rate = format!("a sample is taken for every {:.1} ms on a CPU", milliseconds(view.period));
    let cause = match used {
        _ if run.plan.chosen.0.is_some() => "only the CPUs of --cpus were sampled",
        Some(used) if used > 10 * view.period => {
            "that time was in the kernel or in very brief threads, which only the eBPF source sees, as root"
        }
        _ => "to see where the time is spent waiting, use --wall or --offcpu",
    };
    match used {
        Some(used) => format!("the target ran for {:.1} ms, and {rate}; {cause}", milliseconds(used)),
        None => format!("{rate}; {cause}"),
    }
}
