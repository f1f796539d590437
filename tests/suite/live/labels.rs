//! The labels that say where each process runs.

use std::collections::BTreeSet;

use stackreel::pipeline::{LabelValue, Labels};
use stackreel::sources::{Enricher, Live};

use crate::support::*;

const UID: &str = "0f3c1a2b-1111-2222-3333-444455556666";

/// For the samples that pass `function`, the distinct values of the labels `keys`.
fn labels(scratch: &Scratch, function: &str, keys: &[&str]) -> BTreeSet<String> {
    let text = scratch.text("out.jsonl");
    let samples = text.lines().filter(|line| line.contains(&format!("\"name\":\"{function}\"")));
    let values = |sample: serde_json::Value| {
        keys.iter().map(|key| sample["labels"][key].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
    };
    samples.map(|line| values(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn each_process_has_its_own_pod_and_container_on_both_versions_of_cgroups() {
    if !can_use_ebpf() {
        return;
    }
    let (scratch, id) = (Scratch::with_work(), "ab".repeat(32));
    let below = format!("kubepods.slice/kubepods-pod{}.slice/crio-{id}.scope", UID.replace('-', "_"));
    for cgroup in Cgroup::of_each_version(&below) {
        let join = format!("echo $$ >{}/{below}/cgroup.procs", cgroup.0.display());
        let pod = "POD_NAME=web POD_NAMESPACE=shop CONTAINER_NAME=app";
        scratch.write("script", format!("./work signal; {join}; {pod} exec ./work both 30"));
        let keys = ["pod_uid", "container_id", "pod_name", "namespace", "container_name"];

        let record =
            |flags| scratch.shell(&format!("env -i $0 record -o out.jsonl {flags} -- /bin/sh script")).ok();
        record("-o run.reel --label namespace=mine");
        assert_eq!(labels(&scratch, "both", &keys), [format!("{UID} {id} web mine app")].into());
        assert!(labels(&scratch, "both", &["cgroup_path"]).iter().all(|path| path.ends_with(&below)));
        assert_eq!(labels(&scratch, "handler", &keys[2..]), ["- mine -".into()].into());
        scratch.stackreel("replay run.reel -o again.jsonl").ok();
        assert_eq!(scratch.read("again.jsonl"), scratch.read("out.jsonl"));

        record("--no-auto-labels");
        assert_eq!(labels(&scratch, "both", &["cgroup_path", "pod_name"]), ["- -".into()].into());
    }
}

#[test]
fn a_pod_is_named_by_the_kubelets_logs_from_within_another_pods_cgroup_namespace() {
    if !can_use_ebpf() || !can_unshare() {
        return;
    }
    let (scratch, id) = (Scratch::with_work(), "ab".repeat(32));
    let below = format!("pod{UID}/{id}");
    for (cgroup, own) in Cgroup::of_each_version(&below).iter().zip(Cgroup::of_each_version("")) {
        let (kubepods, own) = (cgroup.0.display(), own.0.display());
        let folder = format!("/var/log/pods/shop_web-0_{UID}/app");
        scratch.write("pod", format!("echo $$ >{kubepods}/{below}/cgroup.procs; exec ./work both 30"));
        let node = format!(
            "mount -t tmpfs logs /var/log; mkdir -p {folder} /var/log/containers
            ln -s {folder}/0.log /var/log/containers/web-0_shop_app-{id}.log
            echo $$ >{own}/cgroup.procs
            exec unshare --cgroup $1 record -o out.jsonl -- env CONTAINER_NAME=blobs sh pod"
        );
        scratch.write("node", node);
        scratch.shell("unshare --mount sh -e node $0").ok();
        let keys = ["pod_uid", "pod_name", "namespace", "container_name"];
        assert!(labels(&scratch, "both", &["cgroup_path"]).iter().all(|path| path.starts_with("/../")));
        assert_eq!(labels(&scratch, "both", &keys), [format!("{UID} web-0 shop app")].into());
    }
}

#[test]
fn a_process_with_no_names_of_its_own_takes_the_profilers() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let server = scratch.serve("env", "-i ./work serve");
        scratch
            .shell(&format!(
                "POD_NAME=web $0 record --pid {} --sample-rate 999 -d 500ms -o out.jsonl",
                server.pid()
            ))
            .ok();
        assert_eq!(labels(&scratch, "both", &["pod_name", "command"]), ["web work".into()].into());
    }
}

#[test]
fn each_program_has_its_command_without_the_arguments_that_could_be_secrets() {
    if !can_sample() || !has_program("bash") {
        return;
    }
    let scratch = Scratch::with_work();
    let script = "./work both 100 a.c -ps3cret; (exec -a 'title s3cret' ./work both 100 --in=$PWD/b.c); true";
    ["a.c", "b.c"].into_iter().for_each(|name| scratch.write(name, ""));
    scratch.write("script", script);
    let commands = |flags: &str| {
        scratch.stackreel(&format!("record -o out.jsonl {flags} -- bash script s3cret")).ok();
        labels(&scratch, "both", &["command"])
    };
    let second = format!("work {}", scratch.path("b.c").display());
    assert_eq!(commands(""), ["work a.c".into(), second].into());
    assert!(!String::from_utf8_lossy(&scratch.read("out.jsonl")).contains("s3cret"));
    assert!(commands("--full-command-lines").contains("./work both 100 a.c -ps3cret"));
}

struct ByPid;

impl Enricher for ByPid {
    fn labels(&self, pid: u32) -> Option<Labels> {
        Some([("owner".into(), LabelValue::Number(pid.into()))].into())
    }
}

#[test]
fn a_library_user_replaces_the_enricher() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let command = scratch.command("./work", "both 30");
        let (source, mut child) = Live::new().enricher(ByPid).launch(command).unwrap();
        let profile = profile_of(source);
        child.wait().unwrap();
        let found: BTreeSet<_> =
            profile.tables()[0].rows.iter().map(|row| row.origin.labels.clone()).collect();
        assert_eq!(found, [ByPid.labels(child.id()).unwrap()].into());
    }
}
