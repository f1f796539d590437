//! Maps the lines that Kotlin makes up for inlined code back to those of the class's own file.
//!
//! Such code gets lines past the end of the file. The class's `SourceDebugExtension` says where they came from, in the
//! format of [JSR 45](https://jakarta.ee/specifications/debugging/2.0/jdsol-spec-2.0). Its section `Kotlin` gives the
//! inline function's own place, and `KotlinDebug` the line that called it.

/// Some lines of a class, and where they came from.
struct Span {
    first: u32,
    count: u32,
    /// The line in the class's own file, or 0 for another file.
    source: u32,
    /// Whether all are of one call at `source`. If not, they count on from there.
    is_call: bool,
}

/// The spans, with those of calls first.
pub(super) struct LineMap(Vec<Span>);

/// Past so many files or spans, the rest is ignored.
const MAX_ENTRIES: usize = 8192;

impl LineMap {
    /// `file` is the name of the class's source file. Other languages' sections and damaged lines are skipped.
    pub(super) fn parse(text: &str, file: &str) -> Self {
        let (mut spans, mut own_ids) = (Vec::new(), Vec::new());
        let (mut stratum, mut section, mut id) = ("", "", "0");
        let mut lines = text.lines();
        while let Some(line) = lines.next().filter(|_| spans.len().max(own_ids.len()) < MAX_ENTRIES) {
            if let Some(name) = line.strip_prefix("*S ") {
                (stratum, section, id, own_ids) = (name, "", "0", Vec::new());
            } else if line.starts_with('*') {
                section = line;
            } else if section == "*F" {
                // After a plus, the next line is the file's path.
                let entry = line.strip_prefix("+ ").inspect(|_| _ = lines.next()).unwrap_or(line);
                own_ids.extend(entry.split_once(' ').filter(|(_, name)| *name == file).map(|(id, _)| id));
            } else if section == "*L" && matches!(stratum, "Kotlin" | "KotlinDebug") {
                let span = Span::parse(line, &mut id, stratum == "KotlinDebug");
                spans
                    .extend(span.map(|it| if own_ids.contains(&id) { it } else { Span { source: 0, ..it } }));
            }
        }
        spans.sort_by_key(|it| !it.is_call);
        Self(spans)
    }

    /// The line in the class's own file that `line` stands for, or 0 if there is none.
    pub(super) fn own_line(&self, line: u32) -> u32 {
        match self.0.iter().find(|it| line.checked_sub(it.first).is_some_and(|step| step < it.count)) {
            Some(span) if span.is_call || span.source == 0 => span.source,
            Some(span) => span.source.saturating_add(line - span.first),
            None => line,
        }
    }
}

impl Span {
    /// Reads `SOURCE[#FILE][,REPEATS]:FIRST[,STEP]`. A line with no file has the `id` of the one before.
    fn parse<'a>(line: &'a str, id: &mut &'a str, is_call: bool) -> Option<Self> {
        let counted = |text: &'a str| text.split_once(',').unwrap_or((text, "1"));
        let (input, output) = line.split_once(':')?;
        let ((source, repeats), (first, step)) = (counted(input), counted(output));
        let source = source.split_once('#').map_or(source, |(source, file)| {
            *id = file;
            source
        });
        let count = repeats.parse::<u32>().ok()?.checked_mul(step.parse().ok()?)?;
        Some(Self { first: first.parse().ok()?, count, source: source.parse().ok()?, is_call })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "SMAP\nCart.kt\nKotlin\n*S Kotlin\n*F\n+ 1 Cart.kt\nshop/Cart\n+ 2 _Collections.kt\nkotlin/Kt\n\
                       *L\n1#1,20:1\n1549#2:21\n1620,3:22\n7#1,2:25\n1#2:27\n\
                       *S KotlinDebug\n*F\n+ 1 Cart.kt\nshop/Cart\n*L\n5#1:21\n6#1:22,3\n*E\n";

    #[test]
    fn inlined_lines_become_those_of_their_calls() {
        let map = LineMap::parse(MAP, "Cart.kt");
        assert_eq!([1, 20, 21, 22, 24, 25, 26, 27].map(|it| map.own_line(it)), [1, 20, 5, 6, 6, 7, 8, 0]);
    }

    #[test]
    fn other_languages_and_damaged_lines_change_nothing() {
        let damaged = "*S Kotlin\n*L\n1#1,4294967295:1,2\n:\nx:21\n*F\n+ ";
        for text in [&*MAP.replace("Kotlin", "JSP"), damaged] {
            assert_eq!(LineMap::parse(text, "Cart.kt").own_line(21), 21);
        }
    }
}
