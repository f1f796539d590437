//! Names the service that a process belongs to.

use crate::linux::procfs::{self, Stat};
use crate::pipeline::{LabelValue, Labels, Task};
use crate::sources::live::Enricher;

/// Adds the label `service_name` to those of another enricher. It is the first that the process has of:
/// the variable `OTEL_SERVICE_NAME`, the label `container_name`, a systemd service, and its own name.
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
        let service = service(&procfs::environment(pid).unwrap_or_default(), &labels, &own_name);
        labels.insert("service_name".into(), LabelValue::Text(service.into()));
        Some(labels)
    }
}

fn service(environment: &str, labels: &Labels, own_name: &str) -> String {
    let label = |key: &str| labels.get(key).map(ToString::to_string);
    let (container, cgroup) = (label("container_name"), label("cgroup_path").unwrap_or_default());
    let variable = environment.split('\0').find_map(|it| it.strip_prefix("OTEL_SERVICE_NAME="));
    // Instances of a template are one service. Only the innermost counts: a user's holds a whole desktop.
    let unit = cgroup.rsplit('/').next().and_then(|it| it.strip_suffix(".service")?.split('@').next());
    // The kernel's workers have their CPU and their job after a slash.
    let names = [variable, container.as_deref(), unit, own_name.split('/').next()];
    let name = names.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or("unknown_service");
    name[..name.floor_char_boundary(256)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_deliberate_name_wins() {
        let labels = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|&(key, it)| (key.into(), LabelValue::Text(it.into()))).collect()
        };
        let (unit, container) =
            (("cgroup_path", "/system.slice/getty@tty1.service"), ("container_name", "web"));
        assert_eq!(service("A=1\0OTEL_SERVICE_NAME=shop\0", &labels(&[unit, container]), "sh"), "shop");
        assert_eq!(service("OTEL_SERVICE_NAME=\0", &labels(&[unit, container]), "sh"), "web");
        assert_eq!(service("", &labels(&[unit]), "sh"), "getty");
        assert_eq!(
            service("", &labels(&[("cgroup_path", "/user@0.service/app.scope")]), "kworker/0:1"),
            "kworker"
        );
    }
}
