//! Labels that say where a process runs: its cgroup, its container and its Kubernetes pod.

use crate::pipeline::{LabelValue, Labels};
use crate::sources::procfs;

/// Gives labels to the samples of a process; see [`Live::enricher`](super::Live::enricher).
pub trait Enricher: Send + Sync {
    /// The labels of the process `pid`, or `None` to leave them as they are: at first, its parent's.
    ///
    /// It is asked when a process is found or begins a program, and again while it has samples:
    /// soon at first, and then every few seconds. The rings are not drained meanwhile, so it should be quick.
    fn labels(&self, pid: u32) -> Option<Labels>;
}

/// The enricher that gives no labels.
impl Enricher for () {
    fn labels(&self, _: u32) -> Option<Labels> {
        None
    }
}

/// The standard enricher. It gives `cgroup_path`, and `pod_uid` and `container_id` if that path has
/// them. `pod_name`, `namespace` and `container_name` are the process's variables `POD_NAME`,
/// `POD_NAMESPACE` and `CONTAINER_NAME`. If it has none, they are this process's, as suits a
/// sidecar, unless the cgroups show that the two are in different pods.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ContainerLabels;

const VARIABLES: [(&str, &str); 3] =
    [("POD_NAME", "pod_name"), ("POD_NAMESPACE", "namespace"), ("CONTAINER_NAME", "container_name")];

impl Enricher for ContainerLabels {
    fn labels(&self, pid: u32) -> Option<Labels> {
        // A process that has ended has no variables, and that shows in its having no groups.
        let mut named = of_environment(&procfs::environment(pid).unwrap_or_default());
        let mut labels = of_cgroups(&procfs::cgroups(pid)?);
        let own = std::process::id();
        if named.is_empty() {
            named = of_environment(&procfs::environment(own).unwrap_or_default());
            if !named.is_empty() && is_in_another_pod(&labels, &of_cgroups(&procfs::cgroups(own)?)) {
                named.clear();
            }
        }
        labels.append(&mut named);
        Some(labels)
    }
}

fn is_in_another_pod(target: &Labels, own: &Labels) -> bool {
    match own.get("pod_uid") {
        // A cgroup namespace hides this process's pod, whose other containers are then one step up.
        None => target.get("cgroup_path").is_some_and(|path| path.to_string().starts_with("/../..")),
        pod => pod != target.get("pod_uid"),
    }
}

fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Labels {
    let pair = |(key, value): (&str, Option<&str>)| {
        Some((key.into(), LabelValue::Text(value.filter(|it| !it.is_empty())?.into())))
    };
    pairs.into_iter().filter_map(pair).collect()
}

fn of_environment(text: &str) -> Labels {
    let value = |name: &str| text.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    labels(VARIABLES.map(|(name, key)| (key, value(name).map(|it| &it[..it.floor_char_boundary(256)]))))
}

fn container_id(path: &str) -> Option<&str> {
    let is_hex = |id: &&str| id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // crun and systemd make groups of their own within a container's.
    let mut parts =
        path.rsplit('/').map(|it| it.trim_end_matches(".scope")).filter(|it| !it.contains("conmon"));
    let last = parts.clone().next()?;
    let whole = parts.find_map(|it| it.rsplit(['-', ':']).next().filter(|id| id.len() == 64).filter(is_hex));
    let short = ["cri-containerd-", "crio-", "docker-", ""].iter().find_map(|it| last.strip_prefix(it));
    whole.or(short.filter(|id| id.len() >= 12).filter(is_hex))
}

fn pod_uid(path: &str) -> Option<String> {
    let is_uid = |it: &&str| {
        matches!(it.len(), 32 | 36) && it.chars().all(|it| it.is_ascii_hexdigit() || "-_".contains(it))
    };
    let mut rests = path.contains("kubepods").then(|| path.split("pod").skip(1))?;
    rests.find_map(|rest| rest.split(['.', '/', ':']).next().filter(is_uid)).map(|uid| uid.replace('_', "-"))
}

/// From `/proc/PID/cgroup`. Of its hierarchies, the one that says most counts; among equals, version 2.
pub(crate) fn of_cgroups(text: &str) -> Labels {
    let lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let worth = |(controllers, path): &(&str, &str)| {
        (
            container_id(path).is_some(),
            *path != "/",
            controllers.is_empty(),
            controllers.split(',').any(|it| it == "cpu"),
        )
    };
    let Some((_, path)) = lines.max_by_key(worth) else { return Labels::new() };
    labels([
        ("cgroup_path", Some(path)),
        ("pod_uid", pod_uid(path).as_deref()),
        ("container_id", container_id(path)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f3c1a2b-1111-2222-3333-444455556666";

    fn found(text: &str) -> [Option<String>; 3] {
        ["cgroup_path", "pod_uid", "container_id"]
            .map(|key| of_cgroups(text).get(key).map(ToString::to_string))
    }

    #[test]
    fn pods_and_containers_are_found_under_each_driver_and_version() {
        let (id, systemd) = ("ab".repeat(32), UID.replace('-', "_"));
        for path in [
            format!(
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{systemd}.slice/cri-containerd-{id}.scope"
            ),
            format!("/kubepods.slice/kubepods-pod{systemd}.slice/crio-{id}.scope/container"),
            format!("/system.slice/containerd.service/kubepods-pod{systemd}.slice:cri-containerd:{id}"),
            format!("/kubepods/besteffort/pod{UID}/{id}"),
        ] {
            let expected = [Some(path.clone()), Some(UID.into()), Some(id.clone())];
            assert_eq!(found(&format!("0::{path}\n")), expected);
            assert_eq!(found(&format!("3:rdma:/\n2:cpu,cpuacct:{path}\n0::/system.slice/other\n")), expected);
        }
        assert_eq!(found(&format!("0::/system.slice/docker-{id}.scope"))[1..], [None, Some(id)]);
    }

    #[test]
    fn a_short_id_counts_only_as_the_last_part() {
        assert_eq!(container_id("/docker/0123456789ab"), Some("0123456789ab"));
        assert_eq!(container_id("/a.slice/crio-0123456789ab.scope"), Some("0123456789ab"));
        assert_eq!(container_id(&format!("/kubepods/pod{UID}")), None);
    }

    #[test]
    fn only_processes_that_may_share_this_pod_take_its_names() {
        let group = |path: &str| of_cgroups(&format!("0::{path}"));
        let pod = format!("/kubepods/pod{UID}/a");
        for (target, own, is_other) in [
            (&*format!("/kubepods/pod{UID}/b"), &*pod, false),
            (&pod.replace("0f", "1f"), &pod, true),
            ("/system.slice", &pod, true),
            ("/../b", "/", false),
            ("/../../../system.slice", "/", true),
            (&pod, "/user.slice", false),
        ] {
            assert_eq!(is_in_another_pod(&group(target), &group(own)), is_other, "{target} from {own}");
        }
    }

    #[test]
    fn other_groups_have_only_their_path() {
        assert_eq!(
            found(&format!("1:cpu:/\n0::/tripod{UID}/beef")),
            [Some(format!("/tripod{UID}/beef")), None, None]
        );
    }
}
