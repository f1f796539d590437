//! The names of services, and choosing processes by them.

use std::collections::BTreeSet;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use stackreel::sources::{Live, Mode, Selector};

use super::store::Store;
use super::wire::Stored;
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
fn the_workers_of_pythons_multiprocessing_belong_to_their_programs_service() {
    if can_sample() && can_unshare() && has_program("python3") {
        let (scratch, store) = (Scratch::new(), Store::start());
        // A worker lives until the agent has pushed something of it, and so has read its name.
        let program = "import multiprocessing, os, sys, time
def work(name):
    open('/proc/self/comm', 'w').write(name)
    while not os.path.exists(name): sum(range(20000)); time.sleep(0.005)
if __name__ == '__main__':
    each = [multiprocessing.get_context(it).Process(target=work, args=[it]) for it in ['spawn', 'forkserver']]
    for it in each: it.start()
    for it in each: it.join()";
        scratch.write("billing.py", program);
        let agent = format!("$0 agent --interval 200ms --push {} -- python3 billing.py", store.url);
        std::thread::scope(|scope| {
            scope.spawn(|| in_namespaces(&scratch, &agent).ok());
            for worker in ["spawn", "forkserver"] {
                let has_worker = |it: &Stored| it.stacks.under(&format!("comm={worker}")).total() > 0;
                eventually(|| store.state().stored.iter().any(has_worker));
                scratch.write(worker, "");
                let first = store.state().stored.iter().find(|it| has_worker(it)).unwrap().clone();
                assert_eq!(first.labels["service_name"], "billing", "{worker}");
            }
        });
    }
}

#[test]
fn a_name_outlasts_the_title_that_overwrites_it_also_in_a_worker() {
    if can_sample() && can_unshare() {
        let (scratch, store) = (Scratch::new(), Store::start());
        let program = r#"#include <string.h>
            #include <sys/prctl.h>
            #include <sys/wait.h>
            #include <unistd.h>
            int main(int count, char **words, char **variables) {
                while (access("go", F_OK)) {}
                for (; *variables; variables++) memset(*variables, 0, strlen(*variables));
                if (fork()) return wait(0) < 0;
                prctl(PR_SET_NAME, "worker");
                while (access("end", F_OK)) {}
            }"#;
        scratch.write("server.c", program);
        Ran::of(&mut scratch.command("cc", "server.c -o server")).ok();
        let agent =
            format!("$0 agent --interval 100ms --push {} -- env OTEL_SERVICE_NAME=edge ./server", store.url);
        let services_of = |thread: &str| {
            let of_thread = |it: &&Stored| it.stacks.under(thread).total() > 0;
            Vec::from_iter(
                store.state().stored.iter().filter(of_thread).map(|it| it.labels["service_name"].clone()),
            )
        };
        std::thread::scope(|scope| {
            scope.spawn(|| in_namespaces(&scratch, &agent).ok());
            eventually(|| services_of("comm=server").contains(&"edge".into()));
            scratch.write("go", "");
            eventually(|| !services_of("comm=worker").is_empty());
            scratch.write("end", "");
        });
        assert_eq!(services_of("comm=worker")[0], "edge");
    }
}

#[test]
fn brief_processes_do_not_escape_an_exclusion() {
    if can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::new(), Store::start());
        let script = format!(
            "$0 agent --all --sample-rate 999 --exclude cgroup=/ --push {} -- \
                sh -c 'for _ in $(seq 100); do /bin/true; done'",
            store.url
        );
        in_namespaces(&scratch, &script).ok();
        assert_eq!(services(&store), [""; 0]);
    }
}

#[test]
fn a_process_is_excluded_even_if_its_first_sample_is_of_its_exit() {
    if can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::new(), Store::start());
        let script = format!(
            "cp /bin/sleep brief
            $0 agent --all --sample-rate 99 --exclude brief --push {} -- \
                sh -c 'for _ in $(seq 300); do ./brief 3 & done; wait'",
            store.url
        );
        in_namespaces(&scratch, &script).ok();
        let state = store.state();
        let threads: BTreeSet<_> = state.stored.iter().filter_map(|it| it.labels.get("comm")).collect();
        assert!(threads.iter().all(|name| *name != "brief"), "{threads:?}");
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

/// The bytes that have been written to the BPF ring buffers of the process `pid`.
fn bytes_in_rings(pid: u32) -> u64 {
    const RING_BUFFER: &str = "map_type:\t27\n";
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let all = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let rings = all.filter(|it| std::fs::read_to_string(it.path()).is_ok_and(|it| it.contains(RING_BUFFER)));
    let positions = rings.filter_map(|entry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        let ring = pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok()?;
        // A ring buffer's second page begins with the position of its producer.
        let offset = rustix::param::page_size() as u64;
        // SAFETY: the position is read once, and any value of it will do.
        let page = unsafe { memmap2::MmapOptions::new().offset(offset).len(8).map(&ring) }.ok()?;
        Some(u64::from_ne_bytes(*page.first_chunk()?))
    });
    positions.sum()
}

#[test]
fn the_kernel_writes_no_samples_of_an_excluded_process() {
    if can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let agent = format!("agent --all --profile --offcpu --exclude command=work --push {}", store.url);
        let mut unshare = scratch.command("unshare", "--pid --fork --kill-child --mount-proc sh -c");
        let script = format!("./work serve >/dev/null & exec $0 {agent}");
        let namespace = Background(unshare.args([&script, STACKREEL]).spawn().unwrap());
        let child_of = |pid: u32| {
            let read = || std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            eventually(|| !read().is_empty());
            read().split(' ').next().unwrap().parse::<u32>().unwrap()
        };
        let agent = child_of(namespace.pid());
        let work = child_of(agent);
        let cpu_time = || {
            let threads = std::fs::read_dir(format!("/proc/{work}/task")).unwrap().flatten();
            let texts = threads.filter_map(|it| std::fs::read_to_string(it.path().join("schedstat")).ok());
            texts.filter_map(|text| text.split(' ').next()?.parse::<u64>().ok()).sum::<u64>()
        };
        // The first samples are needed to decide. Then 20 periods of CPU time are to pass without any.
        let mut latest = (0, 0);
        eventually(|| {
            let (bytes, time) = (bytes_in_rings(agent), cpu_time());
            if bytes == 0 || bytes != latest.0 {
                latest = (bytes, time);
            }
            time > latest.1 + 200_000_000
        });
    }
}

#[test]
fn every_mode_leaves_an_excluded_process_out() {
    if can_use_ebpf() {
        let scratch = Scratch::with_work();
        scratch.shell("cp work kept; cp work left").ok();
        let modes = [Mode::OffCpu, Mode::Wall, Mode::Io, Mode::Resident, Mode::Scheduler];
        let live =
            modes.into_iter().fold(Live::new(), Live::mode).exclude(Selector::label("command", "left"));
        let mut shell = scratch.command("sh", "-c");
        shell.arg("./left both 30; ./kept both 30");
        let (source, mut child) = live.launch(shell).unwrap();
        let profile = profile_of(source);
        child.wait().unwrap();

        let rows = profile.tables().iter().flat_map(|table| &table.rows);
        let commands: BTreeSet<_> =
            rows.filter_map(|row| Some(row.origin.labels.get("command")?.to_string())).collect();
        let scheduled = profile.scheduling().unwrap().processes().map(|it| it.name.to_string()).collect();
        for names in [commands, scheduled] {
            assert!(names.contains("kept") && !names.contains("left"), "{names:?}");
        }
    }
}

#[test]
fn an_agent_for_many_services_keeps_its_own_identity_to_itself() {
    if can_sample() && can_use_ebpf() && can_unshare() {
        let (scratch, store) = (Scratch::with_work(), Store::start());
        let script = format!(
            "OTEL_SERVICE_NAME=agent OTEL_RESOURCE_ATTRIBUTES=k8s.pod.name=mine,k8s.daemonset.name=mine,k8s.node.name=node \
                $0 agent --all --protocol otlp --push {} --include work -- env -i ./work both 100",
            store.url
        );
        in_namespaces(&scratch, &script).ok();
        let labels = &store.stored("cpu/nanoseconds")[0].labels;
        let found = ["service.name", "k8s.node.name", "k8s.pod.name", "k8s.daemonset.name"]
            .map(|key| labels.get(key).map(String::as_str));
        assert_eq!(found, [Some("work"), Some("node"), None, None]);
    }
}
