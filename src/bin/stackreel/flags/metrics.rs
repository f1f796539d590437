//! The flag that serves metrics over HTTP.

use anyhow::{Context, Result};
use clap::Args;
use stackreel::sinks::MetricsServer;

#[derive(Args)]
pub struct MetricsFlags {
    /// Serve /metrics and /healthz here, such as 127.0.0.1:9464; :PORT is on all addresses
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<String>,
}

impl MetricsFlags {
    pub fn bind(&self) -> Result<Option<MetricsServer>> {
        let Some(given) = self.metrics_listen.as_deref().map(str::trim) else { return Ok(None) };
        let address = if given.starts_with(':') { format!("0.0.0.0{given}") } else { given.into() };
        let server = MetricsServer::bind(address).with_context(|| format!("cannot listen at {given}"))?;
        Ok(Some(server))
    }
}
