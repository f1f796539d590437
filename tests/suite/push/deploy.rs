//! The files in `deploy/`: the capabilities that they ask for, the unit under systemd, and the Debian package.

use std::os::unix::process::CommandExt;

use super::store::Store;
use super::wire;
use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn listed(text: &str, key: &str) -> Vec<String> {
    let line = text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap();
    let names = line.split([' ', ',', ']']).filter(|it| !it.is_empty());
    names.map(|it| it.trim_start_matches("CAP_").to_lowercase()).collect()
}

fn capabilities_of_pod() -> Vec<String> {
    listed(include_str!("../../../deploy/daemonset.yaml"), "add: [")
}

fn capabilities() -> Vec<String> {
    let unit = include_str!("../../../deploy/stackreel.service");
    let granted = listed(unit, "AmbientCapabilities=");
    assert_eq!(listed(unit, "CapabilityBoundingSet="), granted);
    // The unit lifts the limit on locked memory, which a pod cannot do, and has a second file for Debian.
    let extra = ["ipc_lock", "sys_resource", "sys_admin"].map(String::from);
    assert_eq!(capabilities_of_pod(), [&granted[..], &extra].concat());
    granted
}

fn can_grant_them() -> bool {
    let all = capabilities().join(",+");
    let script =
        format!("setpriv --reuid 1 --bounding-set=-all,+{all} --inh-caps=+{all} --ambient-caps=+{all} true");
    requires(&format!("setpriv, and to grant {all}"), try_script(&script).is_ok())
}

#[test]
fn the_capabilities_are_the_fewest_that_work() {
    if can_use_ebpf() && can_switch_user() && can_grant_them() {
        // Another user's service, which only that user may read, and whose library an upgrade has deleted.
        let scratch = Scratch::new();
        scratch.build("libwork.so", "cc -shared -fPIC");
        Ran::of(&mut scratch.command("cc", "-o work -L. -lwork -Wl,-rpath,$ORIGIN")).ok();
        scratch.shell(&format!("chown {NOBODY} *; chmod 700 *; cp $0 stackreel")).ok();
        let mut command = scratch.command("./work", "serve");
        command.uid(NOBODY).gid(NOBODY).env("OTEL_SERVICE_NAME", "shop").stdout(std::process::Stdio::piped());
        let mut server = Background(command.spawn().unwrap());
        std::io::Read::read(server.0.stdout.as_mut().unwrap(), &mut [0]).map(drop).unwrap();
        std::fs::remove_file(scratch.path("libwork.so")).unwrap();

        let works_without = |left_out: &str| {
            let kept: String =
                capabilities().iter().filter(|it| *it != left_out).map(|it| format!(",+{it}")).collect();
            let sets = ["bounding-set", "inh-caps", "ambient-caps"]
                .map(|set| format!("--{set}=-all{kept}"))
                .join(" ");
            let store = Store::start();
            let agent = format!(
                "agent --source ebpf --push {} --sample-rate 999 --duration 500ms --pid {}",
                store.url,
                server.pid()
            );
            Ran::of(&mut scratch.command(
                "setpriv",
                &format!("--reuid 1 --regid 1 --clear-groups {sets} ./stackreel {agent}"),
            ));
            let stored = store.stored("cpu/nanoseconds");
            stored.iter().any(|it| {
                it.labels["service_name"] == "shop" && it.stacks.whole().under("both;larger").total() > 0
            })
        };
        assert!(works_without(""));
        let needless: Vec<_> = capabilities().into_iter().filter(|it| works_without(it)).collect();
        assert!(needless.is_empty(), "{needless:?}");
    }
}

/// What `tests/guest/store.sh` was sent.
fn stored_by_guest(scratch: &Scratch) -> Vec<wire::Stored> {
    let requests = scratch.files().into_iter().filter(|name| name.starts_with("request-"));
    requests.flat_map(|name| wire::pyroscope(&scratch.read(&name)).unwrap()).collect()
}

#[test]
#[ignore = "slow: runs in a guest"]
fn on_an_older_kernel_in_a_guest_the_agent_works_with_the_capabilities_of_the_pod() {
    if has_guest() && has_program("/usr/bin/setpriv") {
        let scratch = Scratch::with_work();
        // Containers get this limit from systemd, and Debian has perf_event_paranoid at 3.
        let script = format!(
            "ulimit -l 64; ./store.sh 127.0.0.1:4040
            /usr/bin/setpriv --bounding-set=-all,+{} ./stackreel agent --all --source ebpf --sample-rate 49 \
                --include work --push http://127.0.0.1:4040/cgi-bin/store -- ./work both 100",
            capabilities_of_pod().join(",+")
        );
        std::fs::copy(format!("{ROOT}/tests/guest/store.sh"), scratch.path("store.sh")).unwrap();
        scratch.in_guest(OLDER_KERNEL, &script, &["/usr/bin/setpriv"]).ends(0, "0 refused, 0 dropped");
        let stored = stored_by_guest(&scratch);
        assert!(stored.iter().any(|it| it.stacks.whole().under("main;both").total() > 0), "{stored:?}");
        assert!(stored.iter().all(|it| it.labels["service_name"] == "work"), "{stored:?}");
    }
}

#[test]
#[ignore = "slow: boots systemd in a guest"]
fn under_systemd_the_unit_pushes_the_named_stacks_of_another_users_service() {
    if !has_guest() || !has_program("systemd") {
        return;
    }
    // The names are in a second file, which only a search in the service's own root finds.
    let scratch = Scratch::with_work();
    scratch
        .shell("objcopy --only-keep-debug work work.debug; objcopy -S --add-gnu-debuglink=work.debug work")
        .ok();
    let files =
        "deploy/stackreel.service deploy/debian/debian.conf tests/guest/systemd.sh tests/guest/store.sh";
    scratch.shell(&format!("for file in {files}; do cp {ROOT}/$file .; done")).ok();
    // A controller that cgroup version 2 has had cannot be mounted as version 1 soon after, as another test does.
    let ran = scratch.in_own_guest("6.1", "./systemd.sh", &["/lib/systemd/systemd", "/usr/bin/unshare"]).ok();

    let stored = stored_by_guest(&scratch);
    let of_shop =
        stored.iter().filter(|it| it.labels["service_name"] == "shop" && it.labels["host"] == "guest");
    assert!(of_shop.map(|it| it.stacks.whole().under("both").total()).any(|it| it > 0), "{stored:?} {ran:?}");
}

#[test]
#[ignore = "slow: builds a package"]
fn the_debian_package_installs_in_a_clean_root_records_there_and_leaves_nothing() {
    if !has_guest() || !has_program("dpkg") || !can_sample() || !can_unshare() {
        return;
    }
    let scratch = Scratch::with_work();
    scratch.shell(&format!("DPKG_DEB_COMPRESSOR_TYPE=none {ROOT}/deploy/debian/build.sh $0 $0 .")).ok();
    // The root has a shell, and the libraries of the tests' binary, which is not static as a release's is.
    let prepare = format!(
        "mkdir -p root/bin root/dev root/proc root/tmp root/var/lib/dpkg
        cp {ROOT}/target/guest/bin/busybox root/bin/sh; cp work root/tmp
        ldd $0 | grep -o '/[^ ]*' | xargs cp -L --parents -t root"
    );
    let dpkg = "PATH=$PATH:/usr/sbin:/sbin dpkg --root=root --log=dpkg.log";
    scratch.shell(&format!("set -e; {prepare}; {dpkg} --install stackreel_*.deb")).ok();

    let installed = |path: &str| String::from_utf8(scratch.read(&format!("root/{path}"))).unwrap();
    assert_eq!(
        installed("lib/systemd/system/stackreel.service"),
        include_str!("../../../deploy/stackreel.service")
    );
    assert!(installed("usr/share/bash-completion/completions/stackreel").contains("--sample-rate"));
    assert!(
        scratch.shell("zcat root/usr/share/man/man1/stackreel.1.gz").ok().stdout.contains(".TH stackreel")
    );

    let record = "HOME=/tmp XDG_CACHE_HOME= chroot root /usr/bin/stackreel record -o /tmp/out.folded -- /tmp/work both 100";
    let mounts = "mount -t proc proc root/proc; mkdir root/sys; mount -o bind,ro /sys root/sys";
    scratch.shell(&format!("unshare --mount sh -ec '{mounts}; {record}'")).ok();
    assert!(scratch.stacks("root/tmp/out.folded").whole().under("main;both;larger").total() > 0);

    let left = scratch
        .shell(&format!("{dpkg} --purge stackreel >&2 && find root -name '*stackreel*' ! -path 'root/tmp/*'"))
        .ok();
    assert_eq!(left.stdout, "");
}
