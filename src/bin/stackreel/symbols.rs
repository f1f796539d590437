//! Turns the flags about symbols into a resolver.

use std::time::Duration;

use anyhow::{Context, Result};
use stackreel::LocalResolver;
use stackreel::debuginfod::{Debuginfod, Downloads};

use crate::args::{Processing, WrongCall};

/// How long downloads may go on once `agent` or `top` is told to end.
pub const LAST_DOWNLOADS: Duration = Duration::from_secs(5);

pub fn resolver(args: &Processing) -> Result<(LocalResolver, Downloads)> {
    for folder in &args.symbol_path {
        std::fs::read_dir(folder)
            .with_context(|| format!("cannot read the symbol path {}", folder.display()))?;
    }
    // Checked here and not by clap, which would repeat a URL with its password.
    let mut servers =
        if args.debuginfod_url.is_empty() { Debuginfod::from_environment() } else { Debuginfod::new() };
    for url in args.debuginfod_url.iter().flat_map(|urls| urls.split_whitespace()) {
        servers = servers.server(url).map_err(|error| WrongCall(format!("--debuginfod-url: {error}")))?;
    }
    if let Some(folder) = &args.symbol_cache_dir {
        servers = servers.cache_dir(folder);
    }
    let timeout = args.symbol_fetch_timeout.0.unwrap_or(Duration::MAX);
    let servers =
        servers.cache_max(args.symbol_cache_max).timeout(timeout).fail_closed(args.symbol_fail_closed);
    let downloads = servers.downloads();
    Ok((LocalResolver::with_symbol_paths(&args.symbol_path).debuginfod(servers), downloads))
}
