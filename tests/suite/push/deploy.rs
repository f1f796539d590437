//! The capabilities that `deploy/` asks for are enough, and each is needed.

use std::os::unix::process::CommandExt;

use super::store::Store;
use crate::support::*;

fn capabilities() -> Vec<String> {
    let listed = |text: &str, key: &str| {
        let line = text.lines().find_map(|line| line.trim().strip_prefix(key)).unwrap();
        let names = line.split([' ', ',', ']']).filter(|it| !it.is_empty());
        names.map(|it| it.trim_start_matches("CAP_").to_lowercase()).collect::<Vec<_>>()
    };
    let (unit, set) =
        (include_str!("../../../deploy/stackreel.service"), include_str!("../../../deploy/daemonset.yaml"));
    assert_eq!(listed(unit, "AmbientCapabilities="), listed(set, "add: ["));
    assert_eq!(listed(unit, "CapabilityBoundingSet="), listed(set, "add: ["));
    listed(set, "add: [")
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
