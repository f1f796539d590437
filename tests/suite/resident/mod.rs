//! The view `resident`: what the pipeline makes of its events, and `--memory` on `tests/programs/pages.c`.

#[cfg(feature = "cli")]
mod live;
mod views;

const MIB: i64 = 1 << 20;
