//! The transport, by reqwest. It follows redirects, accepts gzip, and honours the proxy variables.

use std::io::{self, Read};
use std::sync::OnceLock;

use reqwest::blocking::Client;

use super::protocol::{Request, Response, Transport};

/// Made at the first request, since it starts a thread and reads the system's certificates.
#[derive(Default)]
pub(super) struct Http(OnceLock<Result<Client, String>>);

/// The innermost cause says the most, and has no URL.
fn cause(error: reqwest::Error) -> io::Error {
    if error.is_timeout() {
        return io::ErrorKind::TimedOut.into();
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default())
}

fn client() -> reqwest::Result<Client> {
    // This fails only if the embedding program has chosen one.
    #[allow(
        deprecated,
        reason = "aws-lc would double the time to build; ring lacks only post-quantum key exchange"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder =
        || Client::builder().user_agent(concat!("stackreel/", env!("CARGO_PKG_VERSION"))).referer(false);
    // A machine with no certificates can still speak plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

impl Transport for Http {
    fn get(&self, Request { url, headers, timeout }: Request<'_>) -> io::Result<Response> {
        let client = self.0.get_or_init(|| client().map_err(|error| cause(error).to_string()));
        let request =
            client.as_ref().map_err(|error| io::Error::other(error.clone()))?.get(url).timeout(timeout);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let response = request.send().map_err(cause)?;
        Ok(Response { status: response.status().as_u16(), body: Box::new(Body(response)) })
    }
}

struct Body(reqwest::blocking::Response);

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| error.downcast().map_or_else(|other| other, cause))
    }
}
