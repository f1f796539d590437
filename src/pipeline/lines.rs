//! The line numbers that other profilers write into the names of frames.

use std::borrow::Cow;

/// `text` without the number at its end, which follows `separator`.
pub(crate) fn before_number(text: &str, separator: char) -> Option<&str> {
    let rest = text.trim_end_matches(|it: char| it.is_ascii_digit());
    rest.strip_suffix(separator).filter(|_| rest.len() < text.len())
}

/// `name` without the line that a sample was on. It knows py-spy's `pay (shop/cart.py:12)`, austin's
/// `cart.py:pay:12`, rbspy's `pay - cart.rb:12` and async-profiler's `Cart.pay:12_[j]`.
///
/// V8's `JS:pay cart.js:12:4` stays. That is where the function begins, and tells anonymous ones apart.
pub(crate) fn without_line(name: &str) -> Cow<'_, str> {
    let end = match name.as_bytes() {
        [.., b')'] => ")".len(),
        [.., b'_', b'[', _, b']'] => "_[j]".len(),
        _ => 0,
    };
    let (place, end) = name.split_at(name.len() - end);
    // Without a file or a class, the number can be a port or a thread's id.
    let has_file = |rest: &&str| {
        rest.contains(['<', '(']) || rest.split('.').skip(1).any(|it| it.starts_with(char::is_alphabetic))
    };
    match before_number(place, ':').filter(|rest| !rest.ends_with(':') && before_number(rest, ':').is_none())
    {
        Some(rest) if has_file(&rest) => format!("{rest}{end}").into(),
        _ => name.into(),
    }
}
