//! JavaScript with no flags for the profiler's sake, on the Node.js on the path and on those of `tests/nodes.sh`.
//!
//! When a function is compiled is up to V8, so these ask which stacks there are, and little of their times.

use base64::Engine;

use crate::support::*;

with_each_source!(
    stacks_pass_through_all_kinds_of_frames,
    every_mode_sees_a_running_process,
    a_wait_that_lasts_until_the_exit_has_its_names,
    a_frame_never_has_the_name_of_code_that_replaced_it
);

const RATE: &str = "--sample-rate 199";

fn with_scenes() -> Option<Scratch> {
    with_script("node", "scenes.js")
}

fn record(scratch: &Scratch, options: &str, node: &str, scene: &str) -> Stacks {
    scratch.record(&format!("{RATE} {options} -- {node} scenes.js {scene}"))
}

/// Asserts that the stacks in `stir` are whole, and end in its callers with their lines.
#[track_caller]
fn assert_callers_and_lines(stacks: &Stacks) {
    let callers = ["batch", "relay"].map(|name| {
        let line = line_ending_in("scenes.js", &format!("the {name}'s line"));
        format!("{name} (scenes.js:{line})")
    });
    let stirring = stacks.matching(|frames| frames.last().unwrap().starts_with("stir (scenes.js"));
    stirring
        .assert_mostly(&stirring.whole().matching(|frames| frames[..frames.len() - 1].ends_with(&callers)));
}

fn assert_calls(stacks: Stacks) {
    assert_callers_and_lines(&stacks);
    let stacks = stacks.bare();
    let deep = stacks.under("dive;stir");
    deep.assert_mostly(&deep.matching(|frames| frames.iter().filter(|it| *it == "dive").count() == 300));
    stacks.assert_paths(&["node::Start(int, char**);calls;match;[regexp]"]);
    for (path, native) in [("calls;compress", "deflate"), ("calls;replacer;burn", "JsonStringif")] {
        stacks.matching(|frames| frames.iter().any(|it| it.contains(native))).assert_paths(&[path]);
    }
    assert_eq!(stacks.under("calls").under("Builtins_JSEntry").total(), 0, "{stacks}");
}

fn stacks_pass_through_all_kinds_of_frames(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    assert_calls(record(&scratch, &format!("{source} --raw-capture -o run.reel"), "node", "calls"));
    scratch.shell("rm scenes.js && $0 replay run.reel -o again.folded && cmp out.folded again.folded").ok();
}

fn assert_tiers(scratch: &Scratch, node: &str) {
    let has_maglev =
        scratch.shell(&format!("{node} -p process.config.variables.v8_enable_maglev")).ok().stdout == "1\n";
    let optimizers = if has_maglev { &["--maglev --no-turbofan", "--no-maglev"][..] } else { &[""] };
    for tier in ["--jitless", "--always-sparkplug --max-optimized-bytecode-size=0"].iter().chain(optimizers) {
        assert_callers_and_lines(&record(
            scratch,
            "",
            &format!("{node} --no-concurrent-recompilation {tier}"),
            "steady",
        ));
    }
    let stacks = record(scratch, "", &format!("{node} --allow-natives-syntax"), "deoptimized").bare();
    stacks.under("slow;burn").assert_mostly(&stacks.whole().under("outer;inlined;slow;burn"));
}

#[test]
fn each_tier_has_every_caller_and_its_line() {
    with_scenes().into_iter().for_each(|scratch| assert_tiers(&scratch, "node"));
}

#[test]
#[ignore = "slow: runs other versions of Node.js"]
fn other_versions_are_read_alike() {
    let Some(scratch) = with_scenes() else { return };
    for (_, node) in installed_versions("nodes", "node") {
        println!("{node}");
        assert_calls(record(&scratch, "", &node, "calls"));
        assert_tiers(&scratch, &node);
        assert_source_maps(&scratch, &node);
    }
}

fn a_frame_never_has_the_name_of_code_that_replaced_it(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let stacks = record(&scratch, source, "node --expose-gc", "churn").bare();
    let mixed_up = stacks.matching(|frames| {
        let number = |name| frames.iter().find_map(|it| it.strip_prefix(name));
        number("outer").zip(number("inner")).is_some_and(|(outer, inner)| outer != inner)
    });
    assert_eq!(mixed_up.total(), 0, "{mixed_up}");
    // Without BPF's notes, even the last functions have names only once an earlier sample has been read.
    stacks.assert_paths(&[if source.ends_with("ebpf") { "churn;outer39;inner39" } else { "churn;repeat" }]);
}

fn every_mode_sees_a_running_process(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let server = scratch.serve("node", "--expose-gc scenes.js serve");
    let target = format!("{source} --pid {}", server.pid());
    scratch.stackreel(&format!("record --profile --wall --offcpu {target} -d 1.5 -o {{view}}.folded")).ok();
    scratch.stackreel(&format!("dump {target} -o threads.folded")).ok();
    for (view, paths) in [
        ("on-cpu", &["burn;stir"][..]),
        ("wall", &["burn;stir", "doze"]),
        ("off-cpu", &["doze"]),
        ("threads", &["doze"]),
    ] {
        scratch.stacks(&format!("{view}.folded")).bare().assert_paths(paths);
    }
    // The main thread is running, on a heap that has been collected.
    eventually(|| {
        scratch.stackreel(&format!("dump {target} -o threads.folded")).ok();
        scratch.stacks("threads.folded").bare().under("burn;repeat").total() == 1
    });
    if source.ends_with("ebpf") {
        scratch.record(&format!("--io {target} -d 1.5")).bare().assert_paths(&["save;writeFileSync"]);
    }
}

#[test]
fn an_addon_without_frame_pointers_stands_between_its_caller_and_its_callback() {
    let Some(scratch) = with_scenes() else { return };
    scratch.compile("addon.node", "cc", "addon.c", &format!("{AS_SHIPPED} -shared -fPIC"));
    let stacks = record(&scratch, "", "node", "addon").bare();
    stacks.under("spin_in_addon").assert_mostly(&stacks.whole().under("addon;call_from_addon;spin_in_addon"));
    stacks
        .under("stir")
        .assert_mostly(&stacks.whole().under("addon;call_from_addon;napi_call_function;burn;stir"));
}

#[test]
fn a_perf_map_adds_no_frames() {
    let Some(scratch) = with_scenes().filter(|_| can_unshare()) else { return };
    let node = "node --perf-basic-prof --interpreted-frames-native-stack scenes.js steady";
    super::jit::run(
        &scratch,
        &format!("./stackreel record {RATE} -o out.folded -- {node}; grep -q relay /tmp/perf-*.map"),
    );
    assert_callers_and_lines(&scratch.stacks("out.folded"));
}

#[test]
fn webassembly_is_named_by_a_perf_map_below_its_caller() {
    let Some(scratch) = with_scenes().filter(|_| can_unshare()) else { return };
    super::jit::run(
        &scratch,
        &format!("./stackreel record {RATE} -o out.folded -- node --perf-basic-prof scenes.js wasm"),
    );
    let stacks = scratch
        .stacks("out.folded")
        .bare()
        .matching(|frames| frames.last().unwrap().contains("wasm-function"));
    stacks.assert_mostly(
        &stacks.whole().under("countDown;repeat").matching(|frames| !frames.contains(&"[unknown]".into())),
    );
}

#[test]
fn a_user_without_root_gets_frames() {
    let Some(scratch) = with_scenes().filter(|_| can_sample_as_nobody()) else { return };
    scratch.as_nobody(&format!("record {RATE} -o out.folded -- node scenes.js steady")).ok();
    assert_callers_and_lines(&scratch.stacks("out.folded"));
}

/// A minified script whose first line is `prefix`. By `MAP`, `a` was `spin` on lines 10 to 12 of `shop.ts`.
fn minified(prefix: &str, map_url: &str) -> String {
    let spin =
        "function a(){for(let u=()=>process.cpuUsage().user,e=u()+25e4;u()<e;)for(let i=0;i<1e5;i++);}";
    format!("{prefix}\r\n{spin}\r\na();setTimeout(()=>{{}},1500)\r\n//# sourceMappingURL={map_url}\r\n")
}

const MAP: &str = r#"{"version":3,"sources":["src/shop.ts"],"names":["spin"],"mappings":";AASA,SAASA,IAEP"}"#;

#[track_caller]
fn assert_spins(stacks: &Stacks, path: &str) {
    let spinning =
        stacks.matching(|frames| ["a (", "spin ("].iter().any(|it| frames.last().unwrap().starts_with(it)));
    spinning.assert_mostly(&spinning.under(path));
}

fn assert_source_maps(scratch: &Scratch, node: &str) {
    let inline =
        format!("data:application/json;base64,{}", base64::engine::general_purpose::STANDARD.encode(MAP));
    scratch.write("a b.map", MAP);
    // V8 keeps a source with such a letter two bytes wide, and names a module by its URL.
    for (name, prefix, url) in [("plain.js", "", "a%20b.map"), ("широкий.mjs", "// ш", &inline)] {
        scratch.write(name, minified(prefix, url));
        let stacks = scratch.record(&format!("{RATE} -- {node} {name}"));
        assert_spins(&stacks, &format!("(anonymous) ({name}:3);spin (shop.ts:12)"));
    }
}

#[test]
fn a_source_map_gives_the_original_names_and_lines() {
    let Some(scratch) = with_scenes() else { return };
    assert_source_maps(&scratch, "node");
    scratch.write("a b.map", &MAP[..40]);
    let ran = scratch.stackreel(&format!("record {RATE} -o out.folded -- node plain.js"));
    ran.ends(0, "plain.js is not used: EOF while parsing");
    assert_spins(&scratch.stacks("out.folded"), "a (plain.js:2)");
}

#[test]
fn a_source_map_is_read_only_if_the_targets_user_may() {
    let Some(scratch) = with_scenes().filter(|_| can_use_ebpf() && can_switch_user()) else { return };
    scratch.write("app.js", minified("", "app.map"));
    scratch.write("real.map", MAP);
    scratch.shell("mkdir maps && mv real.map maps && ln -s maps/real.map app.map").ok();
    for (folder, file, frame) in
        [(755, 644, "spin (shop.ts:12)"), (755, 640, "a (app.js:2)"), (750, 644, "a (app.js:2)")]
    {
        scratch.shell(&format!("chmod {folder} maps && chmod {file} maps/real.map")).ok();
        let node = "setpriv --reuid 65534 --regid 65534 --clear-groups node";
        assert_spins(&scratch.record(&format!("{RATE} -- {node} app.js")), frame);
    }
}

#[test]
fn neither_a_scripts_text_nor_that_of_a_file_that_it_names_is_shown() {
    let Some(scratch) = with_scenes() else { return };
    scratch.write("token", r#""hunter2""#);
    let inner = format!("/*hunter2*/{}", minified("", "none"));
    let url = format!("data:text/javascript,{}", inner.replace(['\r', '\n'], ""));
    scratch.write("app.js", minified(&format!("import({url:?});"), "token"));
    let ran = scratch.stackreel(&format!("record {RATE} -o out.folded -o out.pb.gz -- node app.js")).ok();
    assert!(ran.stderr.contains("app.js is not used") && !ran.stderr.contains("hunter2"), "{ran:?}");
    scratch.shell("grep -qF 'a (<data URL>' out.folded && ! gzip -dc out.pb.gz | grep -q hunter2").ok();
}

#[test]
fn a_container_has_its_own_source_maps() {
    let Some(scratch) = with_scenes().filter(|_| can_unshare()) else { return };
    scratch.write("app.js", minified("", "app.map"));
    scratch.write("app.map", MAP);
    scratch.write("inside", "mkdir app; mount -t tmpfs none app; cp app.* app; exec node app/app.js");
    assert_spins(
        &scratch.record(&format!("{RATE} -- unshare --mount --pid --fork sh -e inside")),
        "spin (shop.ts:12)",
    );
}

#[test]
fn an_unknown_version_gets_native_stacks_and_one_warning() {
    let Some(scratch) = can_sample().then(Scratch::new) else { return };
    let version = "int v8dbg_TaggedSize = 8, _ZN2v88internal7Version6major_E = 99, _ZN2v88internal7Version6minor_E = 1;";
    scratch.write("version.c", version);
    scratch.build("work", "cc -rdynamic version.c");
    let ran = scratch.stackreel("record -o out.folded -- ./work both 100").ok();
    assert_eq!(ran.stderr.matches("is V8 99.1, so its stacks are native only").count(), 1, "{ran:?}");
    scratch.stacks("out.folded").assert_paths(&["main;both"]);
}

fn a_wait_that_lasts_until_the_exit_has_its_names(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let script = "const threads = require('worker_threads');
        const cell = new Int32Array(new SharedArrayBuffer(4));
        function stuck() { Atomics.wait(cell, 0, 0); }
        if (threads.isMainThread) {
            new threads.Worker(__filename).on('message', () => setTimeout(process.exit, 3000));
        } else { threads.parentPort.postMessage(0); stuck(); }";
    scratch.write("stuck.js", script);
    let stacks = scratch.record(&format!("{source} --offcpu -- node stuck.js")).bare();
    assert!(stacks.under("stuck").total() > 1_000_000_000, "{stacks}");
}
