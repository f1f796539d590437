//! The names of services, and choosing processes by them.

use std::collections::BTreeSet;

use super::store::Store;
use crate::support::*;

/// Runs `script` in namespaces of its own, where no container or unit gives a name first. `$0` is the command.
fn in_namespaces(scratch: &Scratch, script: &str) -> Ran {
    scratch.write("script", script);
    scratch.shell("env -i PATH=$PATH timeout 120 unshare --cgroup --pid --fork --kill-child --mount-proc sh -c '. ./script' $0")
}

fn services(store: &Store) -> Vec<String> {
    let names =
        store.state().stored.iter().map(|it| it.labels["service_name"].clone()).collect::<BTreeSet<_>>();
    names.into_iter().collect()
}

#[test]
fn a_script_names_its_service() {
    if can_sample() && can_unshare() && has_program("python3") {
        let (scratch, store) = (Scratch::new(), Store::start());
        scratch.write("billing.py", "import time\nwhile time.process_time() < 0.3: pass\n");
        scratch.write("s3cret", "");
        in_namespaces(&scratch, &format!("$0 agent --push {} -- python3 -u billing.py s3cret", store.url))
            .ok();
        let services = services(&store);
        assert!(
            services.contains(&"billing".into()) && !services.concat().contains("s3cret"),
            "{services:?}"
        );
    }
}

#[test]
fn only_the_chosen_services_are_sent() {
    if can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        // `shop-c` begins as an excluded shell. The run lasts until it has used its CPU time.
        let script = format!(
            "for name in shop-a shop-b shop-c bank; do cp work $name; done
            for name in shop-a shop-b bank; do ./$name serve >$name.out & done
            until [ -s shop-a.out -a -s shop-b.out -a -s bank.out ]; do sleep 0.1; done
            mkfifo go over
            (read _ <go; for _ in $(seq 50000); do :; done; exec ./shop-c both 100 3>over) &
            $0 agent --all --profile --offcpu --push {} --include 'shop-*' --include cgroup=/none \
                --exclude command=shop-b -- sh -c 'echo >go; cat over'",
            store.url
        );
        in_namespaces(&scratch, &script).ok();
        assert_eq!(services(&store), ["shop-a", "shop-c"]);
    }
}

#[test]
fn an_agent_for_many_services_keeps_its_own_identity_to_itself() {
    if can_sample() && can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let script = format!(
            "OTEL_SERVICE_NAME=agent OTEL_RESOURCE_ATTRIBUTES=k8s.pod.name=mine,k8s.node.name=node \
                $0 agent --all --protocol otlp --push {} --include work -- env -i ./work both 100",
            store.url
        );
        in_namespaces(&scratch, &script).ok();
        let labels = &store.stored("cpu/nanoseconds")[0].labels;
        let found =
            ["service.name", "k8s.node.name", "k8s.pod.name"].map(|key| labels.get(key).map(String::as_str));
        assert_eq!(found, [Some("work"), Some("node"), None]);
    }
}
