//! Closures that are inlined into generic code, and into the function that holds them.

use std::hint::black_box;

#[inline(never)]
fn tax(count: u64) -> u64 {
    (0..count).map(|price| black_box(price) * 3).sum()
}

#[inline(never)]
fn discount(count: u64) -> u64 {
    let cut = |price: u64| black_box(price) / 5;
    cut(count) + cut(count + 1)
}

fn main() {
    black_box(tax(black_box(1)) + discount(black_box(2)));
}
