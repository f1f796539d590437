//! The transport, by reqwest. It follows redirects, accepts gzip, and honours the proxy variables.

use std::io::{self, Read};
use std::sync::OnceLock;

use reqwest::blocking::Client;

use super::protocol::{Request, Response, Transport};
use crate::host::http::{cause, client};

/// The client is made at the first request, since it starts a thread and reads the system's certificates.
#[derive(Default)]
pub(super) struct Http(OnceLock<Result<Client, String>>);

impl Transport for Http {
    fn get(&self, Request { url, headers, timeout }: Request<'_>) -> io::Result<Response> {
        // The time-out is set on the client, where it holds for each read. On a request it would cover the
        // whole download.
        let build = || client(None, |it| it.timeout(timeout)).map_err(|error| error.to_string());
        let request =
            self.0.get_or_init(build).as_ref().map_err(|error| io::Error::other(error.clone()))?.get(url);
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
