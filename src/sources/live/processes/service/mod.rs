//! Names the service that a process belongs to.

pub(crate) mod entry_point;

use percent_encoding::percent_decode_str;

use crate::linux::procfs::{self, Stat};
use crate::pipeline::{LabelValue, Labels, Task};
use crate::sources::live::Enricher;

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
        let own_name = Stat::of(Task::leader(pid)).filter(|stat| !stat.has_exited || stat.threads > 1)?.name;
        let mut labels = self.0.labels(pid).unwrap_or_default();
        let given = given_name(&procfs::environment(pid).unwrap_or_default(), &labels);
        let name =
            given.or_else(|| entry_point::of_process(pid)).unwrap_or_else(|| program_name(&own_name).into());
        labels.insert("service_name".into(), LabelValue::Text(name[..name.floor_char_boundary(256)].into()));
        Some(labels)
    }
}

/// The name that whoever started the process gave to it.
pub(crate) fn given_name(environment: &str, labels: &Labels) -> Option<String> {
    let label = |key: &str| labels.get(key).map(ToString::to_string);
    let (container, cgroup) = (label("container_name"), label("cgroup_path").unwrap_or_default());
    let variable = |prefix| environment.split('\0').find_map(|it| it.strip_prefix(prefix));
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES=").unwrap_or_default().split(',');
    let attribute =
        attributes.filter_map(|it| it.split_once('=')).find(|(key, _)| key.trim() == "service.name");
    let attribute = attribute.map(|(_, name)| percent_decode_str(name.trim()).decode_utf8_lossy());
    // Instances of a template are one service. Only the innermost counts: a user's holds a whole desktop.
    let unit = cgroup.rsplit('/').next().and_then(|it| it.strip_suffix(".service")?.split('@').next());
    let unit = unit.filter(|name| !is_generated(name));
    let names = [variable("OTEL_SERVICE_NAME="), attribute.as_deref(), container.as_deref(), unit];
    names.into_iter().flatten().find(|name| !name.is_empty()).map(Into::into)
}

/// `systemd-run` makes up a new name for each command, such as `run-u12`, `run-p345-i678` or `run-r` and a hash.
fn is_generated(unit: &str) -> bool {
    let id = unit.strip_prefix("run-").and_then(|rest| rest.strip_prefix(['u', 'p', 'r']));
    let is_of_id = |it: char| it.is_ascii_hexdigit() || "-i".contains(it);
    id.is_some_and(|id| id.chars().all(is_of_id) && id.contains(|it: char| it.is_ascii_digit()))
}

/// The kernel's workers have their CPU and their job after a slash.
fn program_name(own_name: &str) -> &str {
    own_name.split('/').next().filter(|name| !name.is_empty()).unwrap_or("unknown_service")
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
            given_name(environment, labels).unwrap_or_else(|| program_name(own_name).into())
        };
        let (unit, container) =
            (("cgroup_path", "/system.slice/getty@tty1.service"), ("container_name", "web"));
        assert_eq!(service("A=1\0OTEL_SERVICE_NAME=shop\0", &labels(&[unit, container]), "sh"), "shop");
        assert_eq!(service("OTEL_SERVICE_NAME=\0", &labels(&[unit, container]), "sh"), "web");
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=a=1, service.name = my%20shop";
        assert_eq!(service(attributes, &labels(&[unit, container]), "sh"), "my shop");
        assert_eq!(service("", &labels(&[unit]), "sh"), "getty");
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
