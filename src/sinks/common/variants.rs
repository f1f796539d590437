//! Tells apart functions whose names are equal once they are shortened: the instances of a template,
//! overloads, and one type's methods of different traits.

use rustc_hash::FxHashMap;

use crate::symbolize::short_names::{is_word, plain_form, short_forms, shorten};

/// The most words in a tag. The first and the last ones are kept.
const MAX_WORDS: usize = 3;
const MAX_TAG_LENGTH: usize = 60;
/// How far a name is cut to make room for its tag.
const CUT_WIDTH: usize = 12;

/// For each of `names` that needs one, a tag to follow its short forms. It has the words in which the name
/// first differs from the others: `‹long›` for `Index<long>::add` beside `Index<char>::add`.
pub(crate) fn variant_tags<'a>(names: impl IntoIterator<Item = &'a str>) -> FxHashMap<&'a str, String> {
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    for (name, plain) in names.into_iter().filter_map(|name| Some((name, plain_form(name)?))) {
        groups.entry(plain).or_default().push(name);
    }
    let mut tags = FxHashMap::default();
    for group in groups.into_values().filter(|group| group.len() > 1) {
        let mut group: Vec<_> = group.into_iter().map(|name| (words(name), name)).collect();
        group.sort_unstable();
        group.dedup();
        let mut uses = FxHashMap::<String, usize>::default();
        for (name, mut words) in differences(&group) {
            words
                .drain(1.min(words.len())..words.len().saturating_sub(MAX_WORDS - 1).max(1).min(words.len()));
            let tag = format!("{:.MAX_TAG_LENGTH$}", words.join(", "));
            let tag = match *uses.entry(tag.clone()).and_modify(|it| *it += 1).or_insert(1) {
                1 => tag,
                number => format!("{tag} #{number}"),
            };
            tags.extend((!tag.is_empty()).then(|| (name, format!("‹{}›", tag.trim()))));
        }
    }
    tags
}

/// A frame's labels, the best first: the short forms of `name` with its tag, and then without. The tag is
/// worth a part of a long name.
pub(crate) fn labels(name: &str, tag: Option<&String>) -> Vec<String> {
    let forms = short_forms(name);
    let cut = forms.last().map(|it| shorten(it, CUT_WIDTH).into_owned()).filter(|it| !forms.contains(it));
    let tagged = forms.iter().chain(&cut).filter_map(|form| Some(format!("{form} {}", tag?)));
    tagged.chain(forms.iter().cloned()).collect()
}

/// [Shortens](shorten) each name to its width. One that would then look like another is followed by its tag.
pub(crate) fn shorten_all<'a>(names: impl Iterator<Item = (&'a str, usize)> + Clone) -> Vec<String> {
    let tags = variant_tags(names.clone().filter(|(name, width)| name.len() > *width).map(|(name, _)| name));
    let short = names.map(|(name, width)| match tags.get(name) {
        Some(tag) => {
            format!("{} {tag}", shorten(name, width.saturating_sub(tag.chars().count() + 1).max(width / 2)))
        }
        None => shorten(name, width).into(),
    });
    short.collect()
}

/// The types, numbers and keywords in `name`, without their scopes, and the signs of pointers.
fn words(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = name;
    while let Some(start) = rest.find(|it| is_word(it) || it == '*' || it == '&') {
        let length = rest[start..].find(|it| !is_word(it)).unwrap_or(rest.len() - start).max(1);
        let word;
        (word, rest) = rest[start..].split_at(length);
        words.extend((!rest.starts_with("::")).then_some(word));
    }
    words
}

/// Each name of a sorted `group`, with its word at every place where names that agreed so far part.
fn differences<'a>(group: &[(Vec<&'a str>, &'a str)]) -> Vec<(&'a str, Vec<&'a str>)> {
    let (mut found, mut pending) = (Vec::new(), vec![(group, Vec::new())]);
    while let Some((names, so_far)) = pending.pop() {
        let (first, last) = (&names[0].0, &names[names.len() - 1].0);
        if first == last {
            found.extend(names.iter().map(|(_, name)| (*name, so_far.clone())));
            continue;
        }
        let place = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        for part in names.chunk_by(|a, b| a.0.get(place) == b.0.get(place)) {
            pending.push((part, so_far.iter().chain(part[0].0.get(place)).copied().collect()));
        }
    }
    found
}
