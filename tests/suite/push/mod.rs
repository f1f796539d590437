//! Pushing, against a mock on loopback that keeps the servers' documented limits, and against real peers.

#[cfg(feature = "cli")]
mod agent;
#[cfg(feature = "cli")]
mod deploy;
mod grpc;
mod labels;
#[cfg(feature = "cli")]
mod otel;
mod outages;
#[cfg(feature = "cli")]
mod peers;
mod requests;
#[cfg(feature = "cli")]
mod services;
mod store;
mod wire;
