//! Folded stacks, read back without the crate's help.

#[derive(Clone, Debug)]
pub struct Stacks(pub Vec<(Vec<String>, i64)>);

impl Stacks {
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (frames, value) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(str::to_owned).collect(), value.parse().unwrap())
        };
        Self(text.lines().map(parse).collect())
    }

    pub fn of(profile: &stackreel::Profile) -> Self {
        Self::parse(&super::text(profile, stackreel::sinks::Format::Folded))
    }

    pub fn total(&self) -> i64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    pub fn matching(&self, test: impl Fn(&[String]) -> bool) -> Self {
        Self(self.0.iter().filter(|(frames, _)| test(frames)).cloned().collect())
    }

    /// The stacks that have the frames of `path`, which `;` separates, in that order.
    pub fn under(&self, path: &str) -> Self {
        self.matching(|frames| {
            let mut frames = frames.iter();
            path.split(';').all(|wanted| frames.any(|frame| frame == wanted))
        })
    }

    pub fn whole(&self) -> Self {
        self.matching(|frames| !frames.iter().any(|frame| frame == "[truncated]"))
    }

    /// The stacks with no frame's file or line.
    pub fn bare(&self) -> Self {
        let mut stacks = self.clone();
        for frame in stacks.0.iter_mut().flat_map(|(frames, _)| frames) {
            frame.truncate(frame.rfind(" (").filter(|_| frame.ends_with(')')).unwrap_or(frame.len()));
        }
        stacks
    }

    /// Asserts that there are whole stacks under each of `paths`.
    #[track_caller]
    pub fn assert_paths(&self, paths: &[&str]) {
        let missing: Vec<_> = paths.iter().filter(|path| self.whole().under(path).total() == 0).collect();
        assert!(missing.is_empty(), "nothing whole under {missing:?}: {self}");
    }

    /// Asserts that the whole stacks under `path` hold about `milliseconds`.
    #[track_caller]
    pub fn assert_time(&self, path: &str, milliseconds: i64) {
        self.assert_time_or_more(path, milliseconds, 0);
    }

    /// Likewise, for samples that may also stand for up to `stolen` milliseconds.
    #[track_caller]
    pub fn assert_time_or_more(&self, path: &str, milliseconds: i64, stolen: i64) {
        let (found, slack) = (self.whole().under(path).total() / 1_000_000, milliseconds / 5);
        assert!(
            (-slack..=slack + stolen).contains(&(found - milliseconds)),
            "{found} ms under {path}, not {milliseconds}, with {stolen} ms stolen: {self}"
        );
    }

    /// Asserts that `part` holds at least nine tenths of these stacks, and that there are some.
    #[track_caller]
    pub fn assert_mostly(&self, part: &Self) {
        assert!(part.total() > 0 && part.total() * 10 >= self.total() * 9, "only {} of {self}", part.total());
    }
}

impl std::fmt::Display for Stacks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(frames, value)| write!(f, "\n{:.300} {value}", frames.join(";")))
    }
}
