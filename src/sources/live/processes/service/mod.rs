//! Names the service that a process belongs to.

pub(crate) mod entry_point;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::LazyLock;

use lru::LruCache;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use crate::linux::procfs::{self, Stat};
use crate::pipeline::{LabelValue, Labels, SERVICE_LABEL, Task};
use crate::sources::live::Enricher;

const MAX_NAME_BYTES: usize = 256;
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// The names that a program had in its environment and in its command line. Servers such as nginx and gunicorn
/// overwrite both with a title soon after they start, and then fork their workers.
#[derive(Clone, Default, PartialEq)]
struct StartNames {
    of_variable: Option<String>,
    of_code: Option<String>,
}

/// By executable and the address of the main stack, which a fork keeps and an exec chooses at random.
static START_NAMES: LazyLock<Mutex<LruCache<(PathBuf, u64), StartNames>>> =
    LazyLock::new(|| Mutex::new(LruCache::sparse(MAX_REMEMBERED)));

/// Adds the label `service_name` to those of another enricher. It is the first that the process has of:
/// the variable `OTEL_SERVICE_NAME`, `service.name` in `OTEL_RESOURCE_ATTRIBUTES`, the label `container_name`, a
/// systemd service, the jar, main class, script, module or assembly that it runs, and its own name.
#[derive(Clone, Copy, Debug)]
pub struct ServiceLabels<E>(E);

impl<E: Enricher> ServiceLabels<E> {
    /// Adds to the labels of `others`.
    pub fn new(others: E) -> Self {
        Self(others)
    }
}

impl<E: Enricher> Enricher for ServiceLabels<E> {
    fn labels(&self, pid: u32) -> Option<Labels> {
        // It is read first and the stack last, so that names from before an exec are not remembered for after it.
        let program = std::fs::read_link(format!("/proc/{pid}/exe"));
        let labels = self.0.labels(pid);
        let of_variable = name_in_environment(&procfs::environment(pid).unwrap_or_default());
        let of_manager = labels.as_ref().and_then(name_of_manager);
        let of_code =
            (of_variable.is_none() && of_manager.is_none()).then(|| entry_point::of_process(pid)).flatten();
        // A process that is ending has lost some of the above, and so keeps the labels that it had.
        let stat =
            Stat::of(Task::leader(pid)).filter(|stat| !stat.is_exiting || procfs::cgroups(pid).is_some())?;

        let mut names = StartNames { of_variable, of_code };
        if let (Ok(program), 1..) = (program, stat.start_stack) {
            names = names.with_earlier((program, stat.start_stack));
        }
        let name = names.of_variable.or(of_manager).or(names.of_code);
        let name = name.as_deref().unwrap_or_else(|| program_name(&stat.name));
        let mut labels = labels.unwrap_or_default();
        labels.insert(SERVICE_LABEL.into(), LabelValue::Text(shortened(name).into()));
        Some(labels)
    }
}

impl StartNames {
    /// Fills in what is missing from what was read of the same program before, and remembers the result.
    fn with_earlier(self, program: (PathBuf, u64)) -> Self {
        let mut all = START_NAMES.lock();
        let earlier = all.pop(&program).unwrap_or_default();
        let latest = |now: Option<String>, before| now.map(|it| shortened(&it).into()).or(before);
        let names = Self {
            of_variable: latest(self.of_variable, earlier.of_variable),
            of_code: latest(self.of_code, earlier.of_code),
        };
        if names != Self::default() {
            all.put(program, names.clone());
        }
        names
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

pub(crate) fn name_in_environment(environment: &str) -> Option<String> {
    let variable = |prefix| environment.split('\0').find_map(|it| it.strip_prefix(prefix));
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES=").unwrap_or_default().split(',');
    let attribute =
        attributes.filter_map(|it| it.split_once('=')).find(|(key, _)| key.trim() == "service.name");
    let attribute = attribute.map(|(_, name)| percent_decode_str(name.trim()).decode_utf8_lossy());
    let names = [variable("OTEL_SERVICE_NAME="), attribute.as_deref()];
    names.into_iter().flatten().find(|name| !name.is_empty()).map(Into::into)
}

/// The name of the process's container or systemd service.
pub(crate) fn name_of_manager(labels: &Labels) -> Option<String> {
    let label = |key: &str| labels.get(key).map(ToString::to_string);
    let (container, cgroup) = (label("container_name"), label("cgroup_path").unwrap_or_default());
    // Instances of a template are one service. Only the innermost counts: a user's holds a whole desktop.
    let unit = cgroup.rsplit('/').next().and_then(|it| it.strip_suffix(".service")?.split('@').next());
    let names = [container.as_deref(), unit.filter(|name| !is_generated(name))];
    names.into_iter().flatten().find(|name| !name.is_empty()).map(Into::into)
}

/// `systemd-run` makes up a new name for each command, such as `run-u12`, `run-p345-i678` or `run-r` and a hash.
fn is_generated(unit: &str) -> bool {
    let id = unit.strip_prefix("run-").and_then(|rest| rest.strip_prefix(['u', 'p', 'r']));
    let is_of_id = |it: char| it.is_ascii_hexdigit() || "-i".contains(it);
    id.is_some_and(|id| id.chars().all(is_of_id) && id.contains(|it: char| it.is_ascii_digit()))
}

/// The first word of a process's name. The kernel's workers have their CPU and their job after a slash, and a title
/// such as `gunicorn: worker` may go on with arguments.
fn program_name(own_name: &str) -> &str {
    own_name.split(['/', ' ', ':']).find(|word| !word.is_empty()).unwrap_or("unknown_service")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_deliberate_name_wins() {
        let labels = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(key, it)| (key.into(), LabelValue::Text(it.into()))).collect()
        };
        let service = |environment, labels: &Labels, own_name| {
            name_in_environment(environment)
                .or(name_of_manager(labels))
                .unwrap_or_else(|| program_name(own_name).into())
        };
        let (unit, container) =
            (("cgroup_path", "/system.slice/getty@tty1.service"), ("container_name", "web"));
        assert_eq!(service("A=1\0OTEL_SERVICE_NAME=shop\0", &labels(&[unit, container]), "sh"), "shop");
        assert_eq!(service("OTEL_SERVICE_NAME=\0", &labels(&[unit, container]), "sh"), "web");
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=a=1, service.name = my%20shop";
        assert_eq!(service(attributes, &labels(&[unit, container]), "sh"), "my shop");
        assert_eq!(service("", &labels(&[unit]), "sh"), "getty");
        assert_eq!(["api s3cret", "gunicorn: worke"].map(program_name), ["api", "gunicorn"]);
        for (name, expected) in
            [("run-u12", "sh"), ("run-p345-i678", "sh"), ("run-rab12", "sh"), ("run-up", "run-up")]
        {
            assert_eq!(service("", &labels(&[("cgroup_path", &format!("/{name}.service"))]), "sh"), expected);
        }
        assert_eq!(
            service("", &labels(&[("cgroup_path", "/user@0.service/app.scope")]), "kworker/0:1"),
            "kworker"
        );
    }
}
