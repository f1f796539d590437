//! Ruby with no flags and no gem, on the `ruby` on the path. `fixtures/ruby` has captures of other versions.

use crate::support::*;

with_each_source!(waiting_threads_have_their_frames_and_names);

const RATE: &str = "--sample-rate 499";

fn with_scenes() -> Option<Scratch> {
    with_script("ruby", "scenes.rb")
}

fn with_ebpf() -> Option<Scratch> {
    with_scenes().filter(|_| can_use_ebpf())
}

fn record(scratch: &Scratch, options: &str, scene: &str) -> Stacks {
    scratch.record(&format!("{RATE} {options} -- ruby --disable-gems scenes.rb {scene}"))
}

#[test]
fn stacks_pass_through_all_kinds_of_frames_and_replay() {
    let Some(scratch) = with_ebpf() else { return };
    assert_ruby_calls(&record(&scratch, "-o run.reel", "calls"));
    scratch.shell("rm scenes.rb && $0 replay run.reel -o again.folded && cmp out.folded again.folded").ok();
}

#[test]
#[ignore = "slow: runs Ruby under YJIT"]
fn code_that_yjit_compiled_has_the_same_stacks() {
    let Some(scratch) = with_ebpf() else { return };
    let has_yjit = scratch.shell("ruby --yjit -e 'exit RubyVM::YJIT.enabled?'").status == Some(0);
    if requires("a Ruby with YJIT", has_yjit) {
        let ruby = "ruby --disable-gems --yjit --yjit-call-threshold=1 --yjit-exec-mem-size=4";
        assert_ruby_calls(&scratch.record(&format!("{RATE} -- {ruby} scenes.rb calls")));
    }
}

#[test]
#[ignore = "slow: runs three Ruby stacks in turn"]
fn a_child_and_a_ractor_in_a_container_have_frames() {
    let Some(scratch) = with_ebpf().filter(|_| can_unshare()) else { return };
    let command = "unshare --pid --fork --mount-proc ruby scenes.rb others";
    let stacks = scratch.record(&format!("{RATE} -- {command}")).bare();
    stacks.assert_paths(&["Object#others;Object#in_thread;Object#burn", "Object#in_ractor;Object#burn"]);
}

#[test]
#[ignore = "slow: takes many samples"]
fn frames_keep_their_places_while_blocks_begin_and_end() {
    let Some(scratch) = with_ebpf() else { return };
    let stacks = record(&scratch, "", "brief").bare().under("Object#brief");
    let placed = stacks.whole().under("_start;<main>;Object#brief");
    assert!(placed.total() * 100 > stacks.total() * 97, "{stacks}");
}

#[test]
#[ignore = "slow: replaces code forty times"]
fn a_frame_never_has_the_name_of_code_that_replaced_it() {
    let Some(scratch) = with_ebpf() else { return };
    let stacks = record(&scratch, "", "churn").bare();
    let rounds = stacks.0.iter().filter_map(|(frames, _)| {
        let round = |name| frames.iter().find_map(|it| it.strip_prefix(name));
        round("Object#a_generated_outer_").zip(round("Object#a_generated_inner_"))
    });
    let rounds = std::collections::BTreeSet::from_iter(rounds);
    assert!(rounds.len() > 5 && rounds.iter().all(|(outer, inner)| outer == inner), "{rounds:?}");
}

fn waiting_threads_have_their_frames_and_names(source: &str) {
    let Some(scratch) = with_scenes() else { return };
    let server = scratch.serve("ruby", "--disable-gems scenes.rb serve");
    let target = format!("{source} --pid {}", server.pid());
    scratch.stackreel(&format!("record --wall --offcpu {target} -d 1 -o {{view}}.folded")).ok();
    scratch.stackreel(&format!("dump {target} -o threads.folded")).ok();
    for (view, paths) in [
        ("wall", &["Object#serve;Object#burn", "a dozer with a long name;Object#doze;Kernel#sleep"][..]),
        ("off-cpu", &["Object#doze;Kernel#sleep"]),
        ("threads", &["a dozer with a long name;Object#doze;Kernel#sleep"]),
    ] {
        scratch.stacks(&format!("{view}.folded")).bare().assert_paths(paths);
    }
    if source.ends_with("ebpf") {
        scratch.record(&format!("--io {target} -d 1")).bare().assert_paths(&["Object#save;IO.write"]);
    }
}

#[test]
fn a_user_without_root_gets_frames_by_wall_time() {
    let Some(scratch) = with_scenes().filter(|_| can_sample_as_nobody()) else { return };
    scratch.as_nobody("record --wall -o out.folded -- ruby --disable-gems scenes.rb calls").ok();
    scratch.stacks("out.folded").bare().assert_paths(&["Object#calls;Object#burn"]);
}

#[test]
#[ignore = "slow: fills a heap"]
fn the_pages_of_objects_are_the_ruby_heap() {
    let Some(scratch) = with_ebpf() else { return };
    let stacks = record(&scratch, "--memory", "hoard").bare();
    // The objects take 40 MB, and their array 8.
    let in_heap = stacks.under("Object#hoard;[ruby heap]").total();
    assert!((20_000_000..stacks.total() - 4_000_000).contains(&in_heap), "{in_heap} of {stacks}");
}

#[test]
fn only_a_run_with_ruby_loads_the_program_that_reads_it() {
    let Some(scratch) = with_ebpf() else { return };
    scratch.write("count", "grep -hs ^prog_id /proc/$PPID/fdinfo/* | sort -u | wc -l");
    scratch.write("count.rb", "exec 'sh', 'count'");
    // Each of these modes has a timer.
    let [without, with] = ["sh count", "ruby --disable-gems count.rb"].map(|command| {
        let ran = scratch.stackreel(&format!("record --profile --wall -o out.folded -- {command}")).ok();
        ran.stdout.trim().parse::<u32>().unwrap()
    });
    assert_eq!(with, without + 2);
}

#[test]
fn an_unknown_version_gets_native_stacks_and_one_warning() {
    let Some(scratch) = can_sample().then(Scratch::new) else { return };
    let symbols = r#"const char ruby_version[12] = "2.7.8";
        const int ruby_patchlevel = 225;
        void rb_iseq_eval(void) {}
        void rb_iseq_eval_main(void) {}"#;
    scratch.write("version.c", symbols);
    scratch.build("work", "cc -rdynamic version.c");
    let ran = scratch.stackreel("record -o out.folded -- ./work both 100").ok();
    assert_eq!(ran.stderr.matches("is Ruby 2.7.8, so its stacks are native only").count(), 1, "{ran:?}");
    scratch.stacks("out.folded").assert_paths(&["main;both"]);
}

#[test]
fn waits_for_a_mutex_and_a_monitor_are_for_locks_and_those_inside_them_are_not() {
    const SCRIPT: &str = "require 'monitor'
        def want(lock) = lock.synchronize {}
        def hold(lock, waiters) = lock.synchronize { waiters.call; sleep 0.3 }
        [Mutex.new, Monitor.new].each do |lock|
          held = Queue.new
          holder = Thread.new { hold(lock, -> { 2.times { held << 1 }; sleep 0.01 until $came == 2 }) }
          $came = 0
          other = Thread.new { held.pop; $came += 1; want(lock) }
          held.pop; $came += 1; want(lock)
          [holder, other].each(&:join)
        end
        sleep 0.5";
    let Some(scratch) = with_ebpf() else { return };
    scratch.write("locks.rb", SCRIPT);
    scratch.stackreel("record --locks -o {view}.folded -- ruby --disable-gems locks.rb").ok();
    let waits = scratch.stacks("mutex.folded").bare();
    waits.assert_paths(&["Object#want;Thread::Mutex#synchronize", "Object#want;Monitor#synchronize"]);
    assert!(waits.under("Kernel#sleep").total() < waits.under("Object#want").total(), "{waits}");
    let holders = scratch.stacks("lock-holders.folded").bare();
    assert!(holders.under("[unknown holder]").total() > 0, "{holders}");
}
