//! Labels that say where a process runs: its cgroup, its container and its Kubernetes pod.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use super::pods::Pods;
use crate::linux::procfs;
use crate::pipeline::{LabelValue, Labels};

/// Gives labels to the samples of a process; see [`Live::enricher`](crate::sources::live::Live::enricher).
pub trait Enricher: Send + Sync {
    /// The labels of the process `pid`, or `None` to leave them as they are: at first, its parent's.
    ///
    /// It is asked about a program no later than at its first sample, and again while that has samples:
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
/// them. `pod_name`, `namespace` and `container_name` come from the paths of the kubelet's logs in
/// `/var/log`, or else from the process's variables `POD_NAME`, `POD_NAMESPACE` and `CONTAINER_NAME`.
/// Those that it lacks are this process's only where the cgroups show that they apply: the pod's names
/// within the same pod, and all three within the same container.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ContainerLabels;

const VARIABLES: [(&str, &str); 3] =
    [("POD_NAME", "pod_name"), ("POD_NAMESPACE", "namespace"), ("CONTAINER_NAME", "container_name")];

static OWN_ENVIRONMENT: LazyLock<String> =
    LazyLock::new(|| procfs::environment(std::process::id()).unwrap_or_default());
static PODS: LazyLock<Mutex<Pods>> = LazyLock::new(Mutex::default);

impl Enricher for ContainerLabels {
    fn labels(&self, pid: u32) -> Option<Labels> {
        // A process that has ended has no variables, and that shows in its having no groups.
        let named = of_environment(&procfs::environment(pid).unwrap_or_default());
        let mut labels = of_cgroups(&procfs::cgroups(pid)?);
        let own = std::process::id();
        let mut shared =
            shared_names(&labels, &OWN_ENVIRONMENT, || of_cgroups(&procfs::cgroups(own).unwrap_or_default()));
        labels.append(&mut shared);
        labels.extend(named);
        let of_kubelet = PODS.lock().names(Path::new("/var/log"), &labels, Instant::now());
        labels.extend(of_kubelet);
        Some(labels)
    }
}

/// The names in this process's environment that are also true of a process with the labels `target`.
fn shared_names(target: &Labels, own_environment: &str, own_cgroups: impl FnOnce() -> Labels) -> Labels {
    let mut names = of_environment(own_environment);
    if names.is_empty() {
        return names;
    }
    let own = own_cgroups();
    let agree = |key: &str| own.contains_key(key) && own.get(key) == target.get(key);
    if agree("container_id") || agree("cgroup_path") {
        return names;
    }
    names.remove("container_name");
    // The kubelet gives this variable to every container.
    let is_in_kubernetes = own_environment.split('\0').any(|it| it.starts_with("KUBERNETES_SERVICE_HOST="));
    let is_in_hidden_pod = !own.contains_key("pod_uid")
        && !target.contains_key("pod_uid")
        && target.get("cgroup_path").is_some_and(|it| is_sibling_in_pod(&it.to_string(), is_in_kubernetes));
    if agree("pod_uid") || is_in_hidden_pod { names } else { Labels::new() }
}

/// A cgroup namespace hides this process's pod, and shows the pod's other containers as `/../CONTAINER`.
/// Docker's containers are siblings too, without sharing a pod.
fn is_sibling_in_pod(path: &str, is_in_kubernetes: bool) -> bool {
    let sibling = path.strip_prefix("/../").and_then(|rest| rest.split('/').find(|part| *part != ".."));
    sibling.is_some_and(|group| {
        let is_of_kubelet = ["cri-containerd-", "crio-"].iter().any(|prefix| group.starts_with(prefix));
        container_id(group).is_some() && (is_in_kubernetes || is_of_kubelet)
    })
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
    // From within another pod's cgroup namespace, the path begins below `kubepods`.
    let mut rests =
        (path.contains("kubepods") || path.starts_with("/../")).then(|| path.split("pod").skip(1))?;
    rests.find_map(|rest| rest.split(['.', '/', ':']).next().filter(is_uid)).map(|uid| uid.replace('_', "-"))
}

/// From `/proc/PID/cgroup`. Of its hierarchies, the one that says most counts; among equals, version 2.
pub(crate) fn of_cgroups(text: &str) -> Labels {
    let lines = procfs::parse_memberships(text);
    let rank = |(controllers, path): &(&str, &str)| {
        let has_cpu = controllers.split(',').any(|it| it == "cpu");
        (container_id(path).is_some(), *path != "/", controllers.is_empty(), has_cpu)
    };
    let Some((_, path)) = lines.max_by_key(rank) else { return Labels::new() };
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
            format!("/../../pod{UID}/{id}"),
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
    fn own_names_go_only_to_the_same_pod_or_container() {
        let group = |path: &str| of_cgroups(&format!("0::{path}"));
        let (mine, other, pod) = ("ab".repeat(32), "cd".repeat(32), format!("/kubepods/pod{UID}"));
        let (in_pod, in_docker) = (format!("{pod}/{mine}"), format!("/docker/{mine}"));
        let (all, of_pod, kubelet) =
            ("container_name namespace pod_name", "namespace pod_name", "KUBERNETES_SERVICE_HOST=x");
        for (own, variable, target, expected) in [
            (&*in_pod, "", in_pod.clone(), all),
            (&in_pod, "", format!("{pod}/{other}"), of_pod),
            (&in_pod, "", format!("{}/{other}", pod.replace("0f", "1f")), ""),
            (&in_pod, "", "/system.slice".into(), ""),
            (&in_docker, "", format!("{in_docker}/init.scope"), all),
            (&in_docker, "", format!("{in_docker}/docker/{other}"), ""),
            (&in_docker, "", format!("{pod}/{other}"), ""),
            ("/user.slice", "", "/user.slice".into(), all),
            ("/user.slice", "", "/system.slice".into(), ""),
            ("/", "", "/".into(), all),
            ("/", "", format!("/../{other}"), ""),
            ("/", kubelet, format!("/../{other}"), of_pod),
            ("/", "", format!("/../../crio-{other}.scope/container"), of_pod),
            ("/", kubelet, format!("/../../pod{UID}/{other}"), ""),
            ("/", kubelet, format!("/../../../system.slice/docker-{other}.scope"), ""),
            ("/", kubelet, "/../sshd.service".into(), ""),
        ] {
            let environment = format!("POD_NAME=p\0POD_NAMESPACE=n\0CONTAINER_NAME=c\0{variable}");
            let names = shared_names(&group(&target), &environment, || group(own));
            let keys: Vec<_> = names.keys().map(|key| &**key).collect();
            assert_eq!(keys.join(" "), expected, "{target} from {own}");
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
