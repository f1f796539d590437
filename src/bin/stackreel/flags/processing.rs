//! The flags about unwinding, symbols and labels, which apply to live runs and replays alike.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use stackreel::debuginfod::{Debuginfod, Downloads};
use stackreel::pipeline::{Filter, UnwindMethod};
use stackreel::{Builder, LocalResolver};

use super::frames::FrameFlags;
use super::values::{self, Choices, TimeLimit};
use crate::error::UsageError;

#[derive(Args)]
#[command(next_help_heading = "Stacks, names and labels")]
pub struct ProcessingFlags {
    /// How to walk stacks [default: auto, or as a capture was made]
    #[arg(long, value_name = "METHOD", value_parser = values::one_of(UNWIND_METHODS))]
    pub unwind: Option<UnwindMethod>,
    #[command(flatten)]
    pub frames: FrameFlags,
    /// Look here and below for binaries and debug files, by build id; repeats
    #[arg(long, value_name = "DIR")]
    pub symbol_path: Vec<PathBuf>,
    /// Ask this server for missing debug files and binaries; repeats [default: DEBUGINFOD_URLS]
    #[arg(long, value_name = "URL")]
    pub debuginfod_url: Vec<String>,
    /// Keep fetched files here [default: ~/.cache/stackreel/symbols]
    #[arg(long, value_name = "DIR")]
    pub symbol_cache_dir: Option<PathBuf>,
    /// Keep at most this much there
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::size)]
    pub symbol_cache_max: u64,
    /// Give up on a server that is silent or stalled for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::time_limit)]
    pub symbol_fetch_timeout: TimeLimit,
    /// Give no names at all to a binary whose debug file was asked for in vain
    #[arg(long)]
    pub symbol_fail_closed: bool,
    /// Add a comment to the profile; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    pub tag: Vec<(String, String)>,
    /// Give every sample a label; repeats
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    pub label: Vec<(String, String)>,
}

const UNWIND_METHODS: Choices<UnwindMethod> = &[
    ("auto", UnwindMethod::Dwarf, "The same as dwarf"),
    ("dwarf", UnwindMethod::Dwarf, "By unwind tables, and without them by the code or the frame pointer"),
    ("fp", UnwindMethod::FramePointers, "By frame pointers alone"),
];

impl ProcessingFlags {
    /// The resolver, and a handle on its downloads from debuginfod servers.
    pub fn resolver(&self) -> Result<(LocalResolver, Downloads)> {
        for folder in &self.symbol_path {
            std::fs::read_dir(folder)
                .with_context(|| format!("cannot read the symbol path {}", folder.display()))?;
        }
        // Checked here and not by clap, which would repeat a URL with its password.
        let mut servers =
            if self.debuginfod_url.is_empty() { Debuginfod::from_environment() } else { Debuginfod::new() };
        for url in self.debuginfod_url.iter().flat_map(|urls| urls.split_whitespace()) {
            servers =
                servers.server(url).map_err(|error| UsageError(format!("--debuginfod-url: {error}")))?;
        }
        if let Some(folder) = &self.symbol_cache_dir {
            servers = servers.cache_dir(folder);
        }
        let timeout = self.symbol_fetch_timeout.0.unwrap_or(Duration::MAX);
        let servers =
            servers.cache_max(self.symbol_cache_max).timeout(timeout).fail_closed(self.symbol_fail_closed);
        let downloads = servers.downloads();
        Ok((LocalResolver::with_symbol_paths(&self.symbol_path).debuginfod(servers), downloads))
    }

    /// Applies all but the flags about symbols, which go to the [`resolver`](Self::resolver).
    pub fn configure(&self, builder: Builder, filter: Filter) -> Builder {
        let mut builder = builder.filter(self.frames.apply(filter));
        for (key, value) in &self.tag {
            builder = builder.tag(&format!("{key}={value}"));
        }
        for (key, value) in &self.label {
            builder = builder.label(key, value);
        }
        self.unwind.into_iter().fold(builder, Builder::unwind)
    }
}
