//! What the scene `calls` of `scenes.rb` must look like, live and in the captures of each version.

use super::{Stacks, line_ending_in};

/// The frame of `method` on the line that has a comment with its name.
fn at_its_line(class: &str, method: &str) -> String {
    let line = line_ending_in("scenes.rb", &format!("# the {method}'s line"));
    format!("{class}{method} (scenes.rb:{line})")
}

pub fn assert_ruby_calls(stacks: &Stacks) {
    let lines = [("Shop::Cart.", "fill"), ("Shop::Cart#", "total"), ("Object#", "burn")];
    stacks.assert_paths(&[&lines.map(|(class, method)| at_its_line(class, method)).join(";")]);

    let stacks = stacks.bare();
    stacks.assert_paths(&[
        "_start;<main>;Object#calls;Shop::Cart#empty;Object#burn;Object#stir",
        "Object#compress;Zlib.deflate;deflate",
        "block in Object#calls;Object#in_thread;Object#stir",
    ]);
    let pricing = stacks.under("Shop::Pricing#price");
    let sorting =
        "Shop::Cart#total;Array#sort;rb_ary_sort_bang;block in Shop::Cart#total;Shop::Pricing#price";
    pricing.assert_mostly(&pricing.whole().under(sorting));
    let deep = stacks.under("Object#in_fiber;Object#burn");
    let depth = |frames: &[String]| frames.iter().filter(|it| *it == "block in Object#dive").count();
    deep.assert_mostly(&deep.whole().matching(|frames| depth(frames) == 100));
    assert_eq!(stacks.under("Object#calls").under("rb_vm_exec").total(), 0, "{stacks}");
}
