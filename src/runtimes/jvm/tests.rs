//! What happens to a made-up JVM's frames as its code and classes come and go.

use super::fuzzing::{self, MadeUpJvm, NATIVE, STACK, code};
use crate::pipeline::{RawSample, RuntimeAddress};
use crate::runtimes::made_up::feed_random;

const WHOLE: &str = "price:3 total:5 main:5 call_stub";

/// The methods and lines from the frame at `(sp, pc)` on, and `?` for a frame with no name.
fn shown(sample: &RawSample, (sp, pc): (u64, u64)) -> String {
    let walked = sample.managed.as_ref().unwrap().walked.as_ref().unwrap();
    let frames = std::iter::successors(walked.find(sp, RuntimeAddress(pc)), |it| {
        it.caller.and_then(|caller| walked.find(caller.stack_pointer, caller.address))
    });
    let names = frames.flat_map(|it| it.location.clone()).flat_map(|location| match &location.symbols[..] {
        [] => vec!["?".into()],
        symbols => symbols
            .iter()
            .map(|it| format!("{}:{}", it.function.rsplit('.').next().unwrap(), it.line))
            .collect(),
    });
    names.collect::<Vec<String>>().join(" ").replace(":0", "")
}

fn in_method(jvm: &mut MadeUpJvm, times: [u64; 2]) -> String {
    let top = (STACK, code(2) + 30);
    shown(&jvm.sample(top, times, true), top)
}

#[test]
fn a_stack_has_inlined_compiled_and_interpreted_frames_and_a_thread() {
    let (mut jvm, top) = (MadeUpJvm::new(), (STACK, code(2) + 32));
    let sample = jvm.sample(top, [0, 50], true);
    assert_eq!(shown(&sample, top), WHOLE);
    let managed = sample.managed.unwrap();
    let innermost = managed.walked.as_ref().unwrap().frames()[0].location.as_ref().unwrap();
    assert_eq!(innermost.names().next().unwrap(), "shop.Cart.price (Shop.kt:3)");
    assert_eq!(managed.thread.as_deref(), Some("checkout"));
}

#[test]
fn code_that_takes_the_place_of_other_code_names_only_later_samples() {
    let mut jvm = MadeUpJvm::new();
    assert_eq!(in_method(&mut jvm, [0, 50]), WHOLE);
    jvm.compile(2, 2, ["tax", "pay"]);
    assert_eq!(in_method(&mut jvm, [60, 100]), "? main:5 call_stub");
    assert_eq!(in_method(&mut jvm, [110, 150]), "tax:3 pay:5 main:5 call_stub");
}

#[test]
fn a_sample_that_is_read_seconds_late_gets_no_names_from_new_code() {
    assert_eq!(in_method(&mut MadeUpJvm::new(), [0, 5000]), "? main:5 call_stub");
}

#[test]
fn what_is_first_read_after_classes_were_unloaded_names_only_later_samples() {
    let mut jvm = MadeUpJvm::new();
    jvm.sample((STACK + 0x180, NATIVE), [0, 50], true);
    jvm.memory.put(jvm.variables[1], &[1]);
    assert_eq!(in_method(&mut jvm, [60, 100]), "? ? call_stub");
    assert_eq!(in_method(&mut jvm, [70, 101]), "? ? call_stub");
    assert_eq!(in_method(&mut jvm, [110, 150]), WHOLE);
}

/// Without counters, the frames of samples that are taken before and after `change` is noticed. It gets the
/// addresses that [`MadeUpJvm::remove_counters`] returns.
fn without_counters(change: impl FnOnce(&mut MadeUpJvm, [u64; 2])) -> [String; 2] {
    let mut jvm = MadeUpJvm::new();
    let addresses = jvm.remove_counters();
    jvm.sample((STACK + 0x180, NATIVE), [0, 50], true);
    change(&mut jvm, addresses);
    let [first, _, later] = [[60, 100], [70, 101], [110, 150]].map(|times| in_method(&mut jvm, times));
    [first, later]
}

#[test]
fn without_counters_a_loader_that_leaves_is_an_unloading() {
    let frames = without_counters(|jvm, [head, _]| {
        let other = jvm.memory.add_words(&[0, 0]);
        jvm.memory.put(head, &[other]);
    });
    assert_eq!(frames, ["? ? call_stub", WHOLE]);
}

#[test]
fn without_counters_another_loader_at_the_same_address_is_an_unloading() {
    let frames = without_counters(|jvm, _| {
        let symbol = jvm.symbol("New");
        jvm.memory.put(jvm.variables[2], &[symbol]);
    });
    assert_eq!(frames, ["? ? call_stub", WHOLE]);
}

#[test]
fn without_counters_a_full_collection_is_an_unloading_and_a_young_one_is_not() {
    assert_eq!(
        without_counters(|jvm, [_, full]| jvm.memory.put(full - 8, &[1, 1])),
        ["? ? call_stub", WHOLE]
    );
    assert_eq!(without_counters(|jvm, [_, full]| jvm.memory.put(full - 8, &[5, 0])), [WHOLE; 2]);
}

#[test]
fn a_known_method_is_read_again_after_classes_were_unloaded() {
    let (mut jvm, top) = (MadeUpJvm::new(), (STACK, code(2) + 32));
    let mut outermost = |class: &str, unloaded, times| {
        let symbol = jvm.symbol(class);
        jvm.memory.put(jvm.variables[2], &[symbol]);
        jvm.memory.put(jvm.variables[1], &[unloaded]);
        let walked = jvm.sample(top, times, true).managed.unwrap().walked.clone().unwrap();
        walked.frames()[1].location.as_ref().unwrap().function_names().collect::<String>()
    };
    assert_eq!(outermost("Old", 0, [0, 50]), "Old.main (Shop.kt)");
    assert_eq!(outermost("Old", 1, [60, 100]), "Old.main (Shop.kt)");
    assert_eq!(outermost("Old", 1, [70, 101]), "Old.main (Shop.kt)");
    assert_eq!(outermost("New", 2, [110, 150]), "[unknown]");
    assert_eq!(outermost("New", 2, [140, 151]), "[unknown]");
    assert_eq!(outermost("New", 2, [160, 200]), "New.main (Shop.kt)");
}

#[test]
fn an_unloaded_method_that_can_still_be_read_does_not_name_its_successor() {
    let (mut jvm, top) = (MadeUpJvm::new(), (STACK, code(2) + 32));
    assert_eq!(in_method(&mut jvm, [0, 50]), WHOLE);
    jvm.memory.put(jvm.variables[1], &[1]);
    assert_eq!([[60, 100], [70, 101]].map(|times| in_method(&mut jvm, times)), [WHOLE; 2]);
    let symbol = jvm.symbol("New");
    jvm.memory.put(jvm.variables[2], &[symbol]);
    let walked = jvm.sample(top, [110, 150], true).managed.unwrap().walked.clone().unwrap();
    assert_eq!(&*walked.frames()[1].location.as_ref().unwrap().symbols[0].function, "New.main");
}

#[test]
fn a_class_that_may_have_left_and_come_back_names_only_later_samples() {
    let mut jvm = MadeUpJvm::new();
    assert_eq!(in_method(&mut jvm, [0, 50]), WHOLE);
    jvm.memory.put(jvm.variables[1], &[1]);
    jvm.sample((STACK + 0x180, NATIVE), [60, 100], true);
    jvm.memory.put(jvm.variables[1], &[2]);
    assert_eq!(in_method(&mut jvm, [110, 150]), "price:3 total:5 ? call_stub");
}

#[test]
fn the_last_samples_of_a_process_are_named_by_what_was_read_before() {
    let (mut jvm, top) = (MadeUpJvm::new(), (STACK, code(2) + 24));
    assert_eq!(in_method(&mut jvm, [0, 50]), WHOLE);
    assert_eq!(shown(&jvm.sample(top, [60, 100], false), top), WHOLE);
}

#[test]
fn below_native_code_only_a_word_that_follows_a_call_begins_a_run() {
    let mut jvm = MadeUpJvm::new();
    jvm.memory.put(STACK, &[code(2) + 32, code(2) + 16, 0, STACK + 0x80, code(1)]);
    let sample = jvm.sample((STACK, NATIVE), [0, 50], true);
    assert_eq!(shown(&sample, (STACK + 8, code(2) + 32)), WHOLE);
    assert_eq!(shown(&sample, (STACK + 16, code(2) + 16)), "");
}

#[test]
fn a_deoptimized_frame_is_named_by_its_original_address() {
    let (mut jvm, top) = (MadeUpJvm::new(), (STACK, code(3) + 32));
    jvm.compile(3, 2, ["tax", "pay"]);
    // The handler's address is where the return address was, and the frame above has that in its second word.
    jvm.memory.put(STACK + 16, &[0, code(2) + 128, 0, code(2) + 32, 0, code(0)]);
    assert!(shown(&jvm.sample(top, [0, 50], true), top).starts_with("tax:3 pay:5 price:3 total:5"));
}

#[test]
fn an_unknown_version_gets_no_frames_and_one_warning() {
    let mut jvm = MadeUpJvm::new();
    jvm.memory.put(jvm.variables[0], &[99]);
    let warnings = [0, 500, 1000].map(|time| {
        assert_eq!(in_method(&mut jvm, [time, time + 50]), "");
        jvm.instance().warning()
    });
    let [None, Some(warning), None] = &warnings else { panic!("{warnings:?}") };
    assert!(warning.contains("HotSpot") && warning.contains("JDK 99"), "{warning}");
}

#[test]
fn memory_that_may_not_be_read_is_told_from_a_process_that_has_ended() {
    let mut jvm = MadeUpJvm::new();
    let mut warning = |times| {
        jvm.sample((STACK, NATIVE), times, false);
        jvm.instance().warning()
    };
    assert_eq!([warning([0, 900]), warning([800, 901])], [None, None]);
    assert!(warning([1200, 1250]).unwrap().contains("may not read its memory"));
}

#[test]
fn any_memory_is_read_to_an_end() {
    feed_random(fuzzing::jvm, 300, 600);
}
