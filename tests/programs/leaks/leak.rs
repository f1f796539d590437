//! Keeps about 230 MB, and waits for the end of its input.

use std::hint::black_box;

#[inline(never)]
fn remember(sessions: &mut Vec<Vec<u8>>) {
    sessions.push(vec![1; 1000]);
}

fn main() {
    let mut sessions = Vec::new();
    for count in 0..230_000 {
        remember(&mut sessions);
        if count % 1000 == 0 {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
    std::io::stdin().lines().count();
    black_box(sessions);
}
