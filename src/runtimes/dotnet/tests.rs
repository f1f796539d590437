//! What the reader makes of a runtime that changes, ends or is damaged, at moments that a live test cannot choose.

use super::fuzzing::{AFTER_CALL, MadeUpRuntime, NATIVE, STACK, code, dotnet};
use crate::pipeline::{RuntimeAddress, WalkedCode};
use crate::runtimes::made_up::feed_random;

const PRICE: &str = "Shop.Cart<T>.Line.Price:14";
const TOTAL: &str = "Shop.Cart<T>.Total:8";

/// The frames from `pc` on, and "native" if they reach the caller of them all.
fn follow(walked: &WalkedCode, mut pc: u64, mut sp: u64) -> Vec<String> {
    let mut names = Vec::new();
    while let Some(frame) = walked.find(sp, RuntimeAddress(pc)) {
        names.push(match frame.location.as_ref().and_then(|it| it.symbols.first()) {
            Some(symbol) if symbol.line > 0 => format!("{}:{}", symbol.function, symbol.line),
            Some(symbol) => symbol.function.to_string(),
            None => "?".into(),
        });
        (pc, sp) = frame.caller.map_or((0, 0), |it| (it.address.0, it.stack_pointer));
    }
    names.extend((pc == NATIVE + 5).then(|| "native".into()));
    names
}

/// A sample in the body of method 1.
fn in_callee(made: &mut MadeUpRuntime, times: [u64; 2]) -> Vec<String> {
    follow(&made.sample([code(1) + 10, STACK, STACK + 16], times), code(1) + 10, STACK)
}

#[test]
fn every_instruction_has_its_caller_and_its_line() {
    let mut made = MadeUpRuntime::new(9);
    for (offset, depth) in [(0, 0), (1, 8), (5, 24), (10, 24), (15, 24), (19, 8), (20, 0)] {
        let (pc, sp) = (code(1) + offset, STACK + 24 - depth);
        assert_eq!(
            follow(&made.sample([pc, sp, 0], [0, 0]), pc, sp),
            [PRICE, TOTAL, "native"],
            "at {offset}"
        );
    }
    let (pc, sp) = (code(0) + AFTER_CALL, STACK + 32);
    assert_eq!(follow(&made.sample([pc, sp, 0], [0, 0]), pc, sp), ["Shop.Cart<T>.Total:9", "native"]);
}

#[test]
fn frames_below_native_code_are_found_by_their_return_addresses() {
    let mut made = MadeUpRuntime::new(9);
    // This word points into a method, but follows no call.
    made.target.memory.put(STACK + 8, &[code(1) + 5]);
    let walked = made.sample([NATIVE, STACK, 0], [0, 0]);
    assert_eq!(follow(&walked, code(0) + AFTER_CALL, STACK + 32), [TOTAL, "native"]);
    assert_eq!(walked.frames().len(), 1);
}

#[test]
fn a_faulting_method_is_found_above_the_runtimes_made_up_frame() {
    let mut made = MadeUpRuntime::new(9);
    let (pc, sp) = (code(1) + 10, STACK + 160);
    made.target.memory.put(STACK + 8, &[NATIVE + 5, sp + 16, pc]);
    made.target.memory.put(sp + 24, &[NATIVE + 5]);
    assert_eq!(follow(&made.sample([NATIVE, STACK, 0], [0, 0]), pc, sp), [PRICE, "native"]);
}

#[test]
fn a_stub_is_left_by_the_first_return_address() {
    let mut made = MadeUpRuntime::new(9);
    assert_eq!(
        follow(&made.sample([code(2), STACK + 16, 0], [0, 0]), code(2), STACK + 16),
        ["[stub]", TOTAL, "native"]
    );
}

#[test]
fn a_row_that_is_not_of_its_type_gives_no_name() {
    let mut made = MadeUpRuntime::new(9);
    made.compile(1, 2, 3);
    assert_eq!(in_callee(&mut made, [0, 0]), ["?", TOTAL, "native"]);
}

#[test]
fn methods_that_were_seen_outlast_the_process() {
    let mut made = MadeUpRuntime::new(9);
    made.sample([code(1), STACK + 24, 0], [0, 0]);
    made.target.is_alive = false;
    assert_eq!(in_callee(&mut made, [10, 50]), [PRICE, TOTAL, "native"]);
    assert_eq!(made.instance.warning(), None);
}

#[test]
fn an_unread_frame_is_left_by_rbp_only_if_that_skips_no_caller() {
    let mut made = MadeUpRuntime::new(9);
    made.target.is_alive = false;
    assert_eq!(in_callee(&mut made, [0, 50]), ["?", "?", "native"]);
    assert_eq!(
        follow(&made.sample([code(1), STACK + 24, STACK + 48], [10, 50]), code(1), STACK + 24),
        ["?", "?", "native"]
    );
    let (pc, sp) = (code(1) + 1, STACK + 16);
    assert_eq!(follow(&made.sample([pc, sp, STACK + 48], [20, 50]), pc, sp), ["?"]);
}

#[test]
fn a_method_does_not_get_the_name_of_another_at_its_address() {
    let mut made = MadeUpRuntime::new(9);
    made.emit(1, "First");
    // It may have replaced another since this sample was taken.
    assert_eq!(in_callee(&mut made, [0, 50]), ["?", TOTAL, "native"]);
    assert_eq!(in_callee(&mut made, [55, 60])[0], "First");
    made.emit(1, "Second");
    // The change came at some time between the two readings.
    assert_eq!(in_callee(&mut made, [70, 100]), ["?", TOTAL, "native"]);
    assert_eq!(in_callee(&mut made, [110, 150])[0], "Second");
    made.emit(1, "Third");
    assert_eq!(in_callee(&mut made, [210, 250])[0], "?");
    made.target.is_alive = false;
    assert_eq!(in_callee(&mut made, [260, 300])[0], "?");
}

#[test]
fn a_dynamic_method_that_a_thread_is_still_blocked_in_is_named_at_once() {
    let mut made = MadeUpRuntime::new(9);
    made.emit(1, "First");
    made.cpu = None;
    assert_eq!(in_callee(&mut made, [0, 10])[0], "First");
}

#[test]
fn an_unknown_version_has_no_frames_and_one_warning() {
    let mut made = MadeUpRuntime::new(11);
    assert!(in_callee(&mut made, [0, 0]).is_empty());
    assert!(made.instance.warning().unwrap().ends_with("it is of version 11; .NET 8 to 10 can be read"));
    assert!(in_callee(&mut made, [500, 500]).is_empty());
    assert_eq!((made.instance.warning(), made.instance.heap_at(&made.target, 1 << 32)), (None, None));
}

#[test]
fn memory_that_stays_unreadable_gives_a_warning() {
    let mut made = MadeUpRuntime::new(9);
    made.target.is_alive = false;
    in_callee(&mut made, [0, 50]);
    assert_eq!(made.instance.warning(), None);
    assert!(in_callee(&mut made, [300, 350]).is_empty());
    assert!(made.instance.warning().unwrap().contains("may not read its memory"));
}

#[test]
fn the_heap_is_named_within_its_bounds() {
    let MadeUpRuntime { target, mut instance, .. } = MadeUpRuntime::new(9);
    let found = [(1 << 32) - 1, 1 << 32, 1 << 33].map(|it| instance.heap_at(&target, it));
    assert_eq!(found, [None, Some("[dotnet heap]"), None]);
}

#[test]
fn damage_causes_no_panic() {
    feed_random(dotnet, 400, 1200);
}
