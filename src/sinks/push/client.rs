//! Sends one request.
#![expect(clippy::disallowed_methods, reason = "the edge at which credentials and the clock are read")]

use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Url, redirect};

use super::answer::{Answer, Outcome};
use super::{Protocol, PushOptions};
use crate::host::http;

const MAX_ANSWER_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Client {
    http: reqwest::blocking::Client,
    url: Url,
    fixed: HeaderMap,
    options: PushOptions,
}

fn wrong(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {cause}", path.display()))
}

#[expect(clippy::disallowed_types, reason = "as above")]
fn read(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path).map_err(|cause| wrong(path, cause))?;
    let decoded = encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(decoded).map_err(|cause| wrong(path, cause))?;
    let fits = text.len() as u64 <= MAX_FILE_BYTES;
    if fits { Ok(text) } else { Err(wrong(path, "it is over the limit of 1 MiB")) }
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Client {
    pub(super) fn new(options: PushOptions) -> io::Result<Self> {
        let (path, fixed): (_, &[_]) = match options.protocol {
            Protocol::Pyroscope => (
                "/push.v1.PusherService/Push",
                &[("content-type", "application/proto"), ("connect-protocol-version", "1")],
            ),
            Protocol::Otlp => (
                "/v1development/profiles",
                &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")],
            ),
        };
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidInput, cause);
        let mut url = http::url(&options.url).map_err(invalid)?;
        let base = url.path().trim_end_matches('/').trim_end_matches(path).to_owned();
        url.set_path(&(base + path));
        let mut fixed: HeaderMap = fixed
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
            .collect();
        if let Some(tenant) = &options.tenant {
            let tenant =
                HeaderValue::from_str(tenant).map_err(|_| invalid("a tenant is one line of text".into()))?;
            fixed.insert("x-scope-orgid", tenant);
        }
        let trusted = options.ca_file.as_deref().map(|path| {
            match Certificate::from_pem_bundle(read(path)?.as_bytes()) {
                Ok(certificates) if !certificates.is_empty() => Ok(certificates),
                _ => Err(wrong(path, "it holds no certificates in PEM form")),
            }
        });
        // A redirect would turn the POST into a GET, whose success would hide that nothing was stored.
        let http = http::client(trusted.transpose()?, |it| {
            it.redirect(redirect::Policy::none()).timeout(options.timeout)
        })?;
        let client = Self { http, url, fixed, options };
        client.headers()?;
        Ok(client)
    }

    /// The server, without credentials.
    pub(super) fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Reads the token and headers files. No error quotes them, since they hold secrets.
    fn headers(&self) -> io::Result<HeaderMap> {
        let mut headers = self.fixed.clone();
        if let Some(path) = &self.options.headers_file {
            for (line, number) in read(path)?.split('\n').map(str::trim).zip(1..) {
                if !line.is_empty() && !line.starts_with('#') {
                    let header = line.split_once(':').and_then(|(name, value)| {
                        Some((HeaderName::try_from(name.trim()).ok()?, secret(value.trim())?))
                    });
                    let (name, value) =
                        header.ok_or_else(|| wrong(path, format!("line {number} is not `Name: value`")))?;
                    headers.insert(name, value);
                }
            }
        }
        if let Some(path) = &self.options.token_file {
            let text = read(path)?;
            let token = Some(text.trim().trim_start_matches("Bearer ")).filter(|it| !it.is_empty());
            let value = token.and_then(|token| secret(&format!("Bearer {token}")));
            let value = value.ok_or_else(|| wrong(path, "a token is one line of text"))?;
            headers.insert(header::AUTHORIZATION, value);
        }
        Ok(headers)
    }

    pub(super) fn send(&self, body: Vec<u8>) -> Outcome {
        match self.post(body) {
            Ok(answer) => answer.outcome(self.options.protocol, SystemTime::now()),
            Err(error) => Outcome::Unavailable(error.to_string(), None),
        }
    }

    fn post(&self, body: Vec<u8>) -> io::Result<Answer> {
        let request = self.http.post(self.url.clone()).headers(self.headers()?).body(body);
        let response = request.send().map_err(http::cause)?;
        let text = |name| response.headers().get(name).and_then(|it| Some(it.to_str().ok()?.into()));
        let [retry_after, content_type, grpc_status] =
            ["retry-after", "content-type", "grpc-status"].map(text);
        let status = response.status().as_u16();
        let mut answer = Answer { status, retry_after, content_type, grpc_status, body: Vec::new() };
        // The status counts even if reading the body fails.
        let _ = response.take(MAX_ANSWER_BYTES).read_to_end(&mut answer.body);
        Ok(answer)
    }
}
