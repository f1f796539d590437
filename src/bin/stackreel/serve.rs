//! `--metrics-listen`.

use anyhow::{Context, Result};
use clap::Args;
use stackreel::sinks::MetricsServer;

use crate::terminal;
use stackreel::Builder;

#[derive(Args)]
pub struct Serving {
    /// Serve /metrics and /healthz here, such as 127.0.0.1:9464; :PORT is on all addresses
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<String>,
}

impl Serving {
    pub fn bind(&self) -> Result<Option<MetricsServer>> {
        let Some(given) = self.metrics_listen.as_deref().map(str::trim) else { return Ok(None) };
        let address = if given.starts_with(':') { format!("0.0.0.0{given}") } else { given.into() };
        let server = MetricsServer::bind(address).with_context(|| format!("cannot listen at {given}"))?;
        Ok(Some(server))
    }
}

/// Adds the server to a run, if there is one, and says where it is.
pub fn add(builder: Builder, server: Option<MetricsServer>) -> Result<Builder> {
    let Some(server) = server else { return Ok(builder) };
    terminal::note(format_args!("serving http://{}/metrics", server.address()?));
    Ok(builder.sink(server))
}
