//! Pushing, against a mock on loopback that keeps the servers' documented limits.

#[cfg(feature = "cli")]
mod agent;
#[cfg(feature = "cli")]
mod deploy;
mod outages;
mod requests;
mod store;
mod wire;
