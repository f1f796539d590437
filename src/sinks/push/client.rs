//! Sends one request. It uses reqwest's asynchronous client, since only that shows gRPC's trailers.
#![expect(clippy::disallowed_methods, reason = "the edge at which credentials and the clock are read")]

use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, Url, redirect};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::{Protocol, PushOptions};
use crate::formats::push_reply::{Outcome, Reply, Transport};
use crate::host::http;

const MAX_REPLY_BYTES: usize = 1 << 20;
/// A shorter value of a header would be found in ordinary words.
const MIN_SECRET_BYTES: usize = 6;
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Client {
    http: reqwest::Client,
    runtime: Handle,
    /// Dropping it ends the runtime's thread.
    _stop: oneshot::Sender<()>,
    url: Url,
    fixed: HeaderMap,
    options: PushOptions,
}

fn file_error(path: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot use {}: {cause}", path.display()))
}

#[expect(clippy::disallowed_types, reason = "as above")]
fn read(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path).map_err(|cause| file_error(path, cause))?;
    let decoded = encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(decoded).map_err(|cause| file_error(path, cause))?;
    let fits = text.len() as u64 <= MAX_FILE_BYTES;
    if fits { Ok(text) } else { Err(file_error(path, "it is over the limit of 1 MiB")) }
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.into())
}

fn url(options: &PushOptions) -> io::Result<Url> {
    let path = match options.protocol {
        Protocol::Pyroscope => "/push.v1.PusherService/Push",
        Protocol::Otlp => "/v1development/profiles",
        Protocol::OtlpGrpc => "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export",
        Protocol::Parca => "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw",
    };
    let mut url = http::url(&options.url).map_err(invalid)?;
    if !options.is_whole_url {
        let base = url.path().trim_end_matches('/').trim_end_matches(path).to_owned();
        url.set_path(&(base + path));
    }
    Ok(url)
}

/// Whether a whole message is sent gzipped. The other protocols gzip each profile within it.
fn is_gzipped(options: &PushOptions) -> bool {
    options.protocol.is_otlp() && !options.is_uncompressed
}

/// The body of a [gRPC request](https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md) that has this one
/// message.
fn grpc_frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[u8::from(is_compressed)][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The headers that are the same in each request.
fn fixed_headers(options: &PushOptions) -> io::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for ((name, value), number) in options.headers.iter().zip(1..) {
        let (name, value) = (HeaderName::try_from(name).ok().zip(secret(value))).ok_or_else(|| {
            invalid(format!("the name or the value of header {number} is not valid in HTTP"))
        })?;
        headers.insert(name, value);
    }
    let own: &[_] = match options.protocol {
        Protocol::Pyroscope => &[("content-type", "application/proto"), ("connect-protocol-version", "1")],
        Protocol::Otlp => &[("content-type", "application/x-protobuf")],
        Protocol::OtlpGrpc | Protocol::Parca => &[("content-type", "application/grpc"), ("te", "trailers")],
    };
    let encoding = if options.protocol.is_grpc() { "grpc-encoding" } else { "content-encoding" };
    for (name, value) in own.iter().copied().chain(is_gzipped(options).then_some((encoding, "gzip"))) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(tenant) = &options.tenant {
        headers.insert("x-scope-orgid", tenant.parse().map_err(|_| invalid("a tenant is one line of text"))?);
    }
    Ok(headers)
}

fn http_client(options: &PushOptions, url: &Url) -> io::Result<reqwest::Client> {
    let trusted =
        options.ca_file.as_deref().map(|path| match Certificate::from_pem_bundle(read(path)?.as_bytes()) {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(file_error(path, "it holds no certificates in PEM form")),
        });
    let identity = options.identity.as_ref().map(|(chain, key)| {
        let cause = format!("it and {} are not a certificate and its key in PEM form", key.display());
        Identity::from_pem([read(chain)?, read(key)?].join("\n").as_bytes())
            .map_err(|_| file_error(chain, cause))
    });
    let identity = identity.transpose()?;
    http::client(trusted.transpose()?, |builder| {
        // A redirect would turn the POST into a GET, whose success would hide that nothing was stored.
        let builder = builder.redirect(redirect::Policy::none()).timeout(options.timeout);
        let builder = identity.iter().cloned().fold(builder, ClientBuilder::identity);
        match (options.protocol.is_grpc(), url.scheme()) {
            (false, _) => builder.http1_only(),
            // A proxy tunnels only TLS. It would have to read anything else, and does not speak HTTP/2.
            (true, "http") => builder.http2_prior_knowledge().no_proxy(),
            (true, _) => builder.http2_prior_knowledge(),
        }
        // A connection that died in silence would otherwise take each retry, since HTTP/2 shares it.
        .http2_keep_alive_interval(options.timeout / 2)
        .http2_keep_alive_timeout(options.timeout / 2)
        .build()
    })
}

impl Client {
    pub(super) fn new(options: PushOptions) -> io::Result<Self> {
        let (url, fixed) = (url(&options)?, fixed_headers(&options)?);
        let http = http_client(&options, &url)?;
        // It runs between requests too, to answer the server's pings and to see a connection close.
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("stackreel-http".into()).spawn(move || runtime.block_on(stopped))?;
        let client = Self { http, runtime: handle, _stop: stop, url, fixed, options };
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
                    let (name, value) = header
                        .ok_or_else(|| file_error(path, format!("line {number} is not `Name: value`")))?;
                    headers.insert(name, value);
                }
            }
        }
        if let Some(path) = &self.options.token_file {
            let text = read(path)?;
            let token = Some(text.trim().trim_start_matches("Bearer ")).filter(|it| !it.is_empty());
            let value = token.and_then(|token| secret(&format!("Bearer {token}")));
            let value = value.ok_or_else(|| file_error(path, "a token is one line of text"))?;
            headers.insert(header::AUTHORIZATION, value);
        }
        Ok(headers)
    }

    pub(super) fn send(&self, mut body: Vec<u8>) -> Outcome {
        let protocol = self.options.protocol;
        // OTLP's bodies are queued with gzip.
        if protocol.is_otlp() && self.options.is_uncompressed {
            let packed = std::mem::take(&mut body);
            if let Err(error) = flate2::read::GzDecoder::new(&*packed).read_to_end(&mut body) {
                return Outcome::Refused(format!("its file in the spool is damaged: {error}"));
            }
        }
        if protocol.is_grpc() {
            body = grpc_frame(&body, is_gzipped(&self.options));
        }
        let transport = match protocol {
            Protocol::Pyroscope => Transport::Connect,
            Protocol::Otlp => Transport::OtlpHttp,
            Protocol::OtlpGrpc | Protocol::Parca => Transport::Grpc,
        };
        match self.runtime.block_on(self.post(body)) {
            Ok(reply) => reply.outcome(transport, SystemTime::now()),
            Err(error) => Outcome::Unavailable(error.to_string(), None),
        }
    }

    async fn post(&self, body: Vec<u8>) -> io::Result<Reply> {
        let headers = self.headers()?;
        let secrets = secrets(&headers, &self.url);
        let request = self.http.post(self.url.clone()).headers(headers).body(body);
        let response = request.send().await.map_err(|error| self.explain(error))?;
        let (status, mut headers) = (response.status().as_u16(), response.headers().clone());
        let (mut body, mut frames) = (Vec::new(), reqwest::Body::from(response));
        // The status counts even if reading the body fails.
        while body.len() < MAX_REPLY_BYTES
            && let Some(Ok(frame)) = frames.frame().await
        {
            match frame.into_data() {
                Ok(bytes) => body.extend_from_slice(&bytes),
                Err(frame) => headers.extend(frame.into_trailers().unwrap_or_default()),
            }
        }
        blank(&mut body, &secrets);
        let text = |(name, value): (&HeaderName, &HeaderValue)| {
            let mut bytes = value.as_bytes().to_vec();
            blank(&mut bytes, if name == "grpc-message" { &secrets } else { &[] });
            (name.to_string(), String::from_utf8_lossy(&bytes).into_owned())
        };
        Ok(Reply { status, headers: headers.iter().map(text).collect(), body })
    }

    /// Adds the mistake that most often causes `error`. The libraries tell TLS's errors apart only in their text.
    fn explain(&self, error: reqwest::Error) -> io::Error {
        let (is_timeout, is_connect, cause) = (error.is_timeout(), error.is_connect(), http::cause(error));
        let (text, scheme, is_grpc) = (cause.to_string(), self.url.scheme(), self.options.protocol.is_grpc());
        let proxy = format!("{}_PROXY", scheme.to_uppercase());
        let has_proxy = [proxy.to_lowercase(), proxy.clone()].iter().any(|it| std::env::var_os(it).is_some());
        let advice = match (is_connect, is_grpc) {
            _ if is_timeout => return cause,
            _ if text.contains("InvalidContentType") => {
                "the port does not speak TLS, so write http:// in the URL"
            }
            _ if text.contains("CaUsedAsEndEntity") => "a certificate that signs itself must have CA:FALSE",
            (true, _) if has_proxy && !(is_grpc && scheme == "http") => &format!("note that {proxy} is set"),
            (true, _) => return cause,
            (false, true) => "if the port is not for gRPC, choose another protocol",
            (false, false) => "if the port is for gRPC, as 4317 is, choose such a protocol",
        };
        io::Error::other(format!("{text}; {advice}"))
    }
}

/// The words of a request that no message may show, even if the server repeats them.
fn secrets(headers: &HeaderMap, url: &Url) -> Vec<Vec<u8>> {
    let values = headers.values().filter(|value| value.is_sensitive()).map(HeaderValue::as_bytes);
    let words = values.flat_map(|it| it.split(|byte| b" ;,=\"".contains(byte)));
    let mut all: Vec<_> = words.map(<[u8]>::to_vec).collect();
    let [user, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|it| percent_decode_str(it).collect::<Vec<_>>());
    all.push(BASE64_STANDARD.encode([&user, &b":"[..], &password].concat()).into_bytes());
    // A user with no password is a token.
    all.push(if password.is_empty() { user } else { password });
    all.retain(|secret| secret.len() >= MIN_SECRET_BYTES && secret != b"Bearer");
    all
}

/// Overwrites the `secrets` in `bytes`. The length stays, so that protobuf can still be decoded.
fn blank(bytes: &mut [u8], secrets: &[Vec<u8>]) {
    for secret in secrets {
        let starts: Vec<_> = memchr::memmem::find_iter(bytes, secret).collect();
        starts.into_iter().for_each(|start| bytes[start..][..secret.len()].fill(b'*'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_credential_is_blanked() {
        let mut value = HeaderValue::from_static("a=first-cookie; token=\"second-cookie\"");
        value.set_sensitive(true);
        let headers = HeaderMap::from_iter([(reqwest::header::COOKIE, value)]);
        let mut reply = *b"bad first-cookie, second-cookie, token-as-user";
        blank(&mut reply, &secrets(&headers, &"http://token-as-user@localhost".parse().unwrap()));
        assert_eq!(&reply, b"bad ************, *************, *************");
    }
}
