//! The names of a node's pods and containers. The kubelet puts them in the paths of their logs, so they can be
//! had without access to the API server. No log is opened.
//!
//! | Path below `/var/log` | Made by, in <https://github.com/kubernetes/kubernetes/tree/master/pkg/kubelet/kuberuntime> |
//! |---|---|
//! | `pods/NAMESPACE_POD_UID/CONTAINER/0.log` | `BuildPodLogsDirectory` in `helpers.go`, before the pod starts |
//! | `containers/POD_NAMESPACE_CONTAINER-ID.log`, a link to that | `logSymlink` in `legacy.go`, once the container has started |

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::pipeline::{LabelValue, Labels};

/// The least time between two listings. A pod's sandbox has no link, so it always asks for another.
const LIST_EVERY: Duration = Duration::from_millis(250);
/// The kubelet cuts a link's name to 255 bytes. With less than this left of the id, it is not matched.
const MIN_ID_DIGITS: usize = 12;

/// Kubernetes allows no `_` in any of these names.
#[derive(Debug, PartialEq, Eq)]
struct Pod {
    namespace: String,
    name: String,
    uid: Option<String>,
}

impl Pod {
    fn of_folder(name: &str) -> Option<Self> {
        let [namespace, name, uid] = name.split('_').collect::<Vec<_>>().try_into().ok()?;
        Some(Self { namespace: namespace.into(), name: name.into(), uid: Some(uid.into()) })
    }

    fn labels(&self) -> Labels {
        let names = [("namespace", &self.namespace), ("pod_name", &self.name)];
        names.into_iter().chain(self.uid.as_ref().map(|uid| ("pod_uid", uid))).map(label).collect()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Container {
    /// Its id, or the start of it.
    id: String,
    name: String,
    pod: Pod,
}

impl Container {
    pub(crate) fn of_link(link: &str, target: &Path) -> Option<Self> {
        let (names, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
        let [pod, namespace, name] = names.split('_').collect::<Vec<_>>().try_into().ok()?;
        let uid = target.iter().rev().nth(2).and_then(|folder| Pod::of_folder(folder.to_str()?)?.uid);
        let pod = Pod { namespace: namespace.into(), name: pod.into(), uid };
        (id.len() >= MIN_ID_DIGITS).then(|| Self { id: id.into(), name: name.into(), pod })
    }

    fn labels(&self) -> Labels {
        self.pod.labels().into_iter().chain([label(("container_name", &self.name))]).collect()
    }
}

fn label((key, value): (&str, &String)) -> (Arc<str>, LabelValue) {
    (key.into(), LabelValue::Text(value.as_str().into()))
}

/// What was last listed of a node's logs.
#[derive(Default)]
pub(super) struct Pods {
    listed: Option<Instant>,
    pods: Vec<Pod>,
    containers: Vec<Container>,
}

impl Pods {
    /// The names of a process whose cgroup gave the labels `of_cgroup`. `logs` stands for `/var/log`.
    pub(super) fn names(&mut self, logs: &Path, of_cgroup: &Labels, now: Instant) -> Labels {
        let [uid, id] = ["pod_uid", "container_id"].map(|key| of_cgroup.get(key).map(ToString::to_string));
        if uid.is_none() && id.is_none() {
            return Labels::new();
        }
        let is_it = |container: &Container| id.as_ref().is_some_and(|id| id.starts_with(&container.id));
        if !self.containers.iter().any(is_it) && self.listed.is_none_or(|then| now >= then + LIST_EVERY) {
            *self = Self::list(logs, now);
        }
        let container = self.containers.iter().find(|it| is_it(it));
        let pod = || self.pods.iter().find(|pod| pod.uid == uid).map(Pod::labels);
        container.map(Container::labels).or_else(pod).unwrap_or_default()
    }

    fn list(logs: &Path, now: Instant) -> Self {
        let entries = |folder| {
            let entries = std::fs::read_dir(logs.join(folder)).into_iter().flatten().flatten();
            entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        };
        let container = |(name, path): (String, PathBuf)| {
            Container::of_link(&name, &std::fs::read_link(path).unwrap_or_default())
        };
        Self {
            listed: Some(now),
            pods: entries("pods").filter_map(|(name, _)| Pod::of_folder(&name)).collect(),
            containers: entries("containers").filter_map(container).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::sources::live::processes::labels::of_cgroups;

    const UID: &str = "0f3c1a2b-1111-2222-3333-444455556666";

    /// Makes the folder and the link of a container, as the kubelet does.
    fn start(logs: &Path, pod: &str, uid: &str, container: &str, id: &str) {
        let folder = logs.join(format!("pods/shop_{pod}_{uid}/{container}"));
        let mut link = format!("{pod}_shop_{container}-{id}");
        link.truncate(251);
        [&folder, &logs.join("containers")].map(std::fs::create_dir_all).into_iter().for_each(Result::unwrap);
        std::os::unix::fs::symlink(folder.join("0.log"), logs.join(format!("containers/{link}.log")))
            .unwrap();
    }

    /// The container's name, the namespace, the pod's name and its uid.
    fn names(pods: &mut Pods, logs: &Path, cgroup: &str, now: Instant) -> String {
        pods.names(logs, &of_cgroups(&format!("0::{cgroup}")), now).values().join(" ")
    }

    #[test]
    fn a_container_is_named_under_each_driver_and_from_within_a_cgroup_namespace() {
        let (logs, id, other) = (tempfile::tempdir().unwrap(), "ab".repeat(32), "cd".repeat(32));
        start(logs.path(), "web-0", UID, "my-app", &id);
        start(logs.path(), "web-0", UID, "proxy", &"ef".repeat(32));
        let names = |cgroup: &str| names(&mut Pods::default(), logs.path(), cgroup, Instant::now());
        let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
        for cgroup in [
            format!("/kubepods/burstable/pod{UID}/{id}"),
            format!("/../../pod{UID}/{id}"),
            format!("/../{id}"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/../../{slice}/crio-{id}.scope/container"),
            format!("/../cri-containerd-{id}.scope"),
        ] {
            assert_eq!(names(&cgroup), format!("my-app shop web-0 {UID}"), "{cgroup}");
        }
        assert_eq!(names(&format!("/../../pod{UID}/{other}")), format!("shop web-0 {UID}"), "the sandbox");
        assert_eq!(names(&format!("/docker/{other}")), "");
        assert_eq!(names(&format!("/kubepods/pod{}/{other}", UID.replace('1', "7"))), "");
    }

    #[test]
    fn a_link_that_was_cut_counts_only_with_enough_of_the_id() {
        let (id, pod) = ("ab".repeat(32), "p".repeat(190));
        for (length, is_named) in [(42, true), (43, false)] {
            let (logs, app) = (tempfile::tempdir().unwrap(), "x".repeat(length));
            start(logs.path(), &pod, UID, &app, &id);
            let found =
                names(&mut Pods::default(), logs.path(), &format!("/../pod{UID}/{id}"), Instant::now());
            assert!(found.ends_with(&format!("shop {pod} {UID}")));
            assert_eq!(found.starts_with(&app), is_named);
        }
    }

    #[test]
    fn a_static_pod_that_starts_later_is_found_by_the_next_listing() {
        let (logs, uid, id) = (tempfile::tempdir().unwrap(), "0f".repeat(16), "ab".repeat(32));
        let (mut pods, now, cgroup) = (Pods::default(), Instant::now(), format!("/kubepods/pod{uid}/{id}"));
        assert_eq!(names(&mut pods, logs.path(), &cgroup, now), "");
        start(logs.path(), "etcd-node", &uid, "etcd", &id);
        assert_eq!(names(&mut pods, logs.path(), &cgroup, now), "");
        assert_eq!(
            names(&mut pods, logs.path(), &cgroup, now + LIST_EVERY),
            format!("etcd shop etcd-node {uid}")
        );
    }
}
