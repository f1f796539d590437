//! A server of every protocol, over HTTP/1.1 or gRPC.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use stackreel::sinks::Protocol;

use super::wire::{self, Stored};
use crate::support::{Stacks, unzip};

#[derive(Debug)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub at: Instant,
}

#[derive(Default)]
pub struct State {
    /// What it answers next, as a status, perhaps headers, and a body, in place of storing. For gRPC, these
    /// are the lines of the trailers and the reply.
    pub faults: Vec<(&'static str, &'static str)>,
    pub is_down: bool,
    pub requests: Vec<Request>,
    pub stored: Vec<Stored>,
}

pub struct Store {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Store {
    pub fn start() -> Self {
        Self::with_tls(None)
    }

    pub fn speaking(protocol: Protocol) -> Self {
        if matches!(protocol, Protocol::Pyroscope | Protocol::Otlp) {
            return Self::start();
        }
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let store =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::clone(&state) };
        listener.set_nonblocking(true).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve_grpc(listener, state)));
        store
    }

    pub fn with_tls(tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let store = Self { url, state: Arc::clone(&state) };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(tls) => answer(rustls::StreamOwned::new(tls, stream), &state),
                    None => answer(stream, &state),
                };
            }
        });
        store
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn stored(&self, value: &str) -> Vec<Stored> {
        self.state().stored.iter().filter(|it| it.value == value).cloned().collect()
    }

    pub fn stacks(&self, value: &str) -> Stacks {
        Stacks(self.stored(value).into_iter().flat_map(|it| it.stacks.0).collect())
    }
}

fn answer(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?.split(' ').nth(1).unwrap().to_owned();
    let pair =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(pair).collect();
    let mut body = vec![0; headers.get("content-length").ok_or(io::ErrorKind::InvalidData)?.parse().unwrap()];
    stream.read_exact(&mut body)?;

    let header = |name| headers.get(name).map_or("", String::as_str);
    let decoded = match (header("content-type"), header("content-encoding")) {
        ("application/proto", "") if target.ends_with("/push.v1.PusherService/Push") => {
            wire::pyroscope(&body)
        }
        ("application/x-protobuf", "gzip") if target.ends_with("/profiles") => wire::otlp(&unzip(&body)),
        ("application/x-protobuf", "") if target.ends_with("/profiles") => wire::otlp(&body),
        other => Err(format!("{other:?} at {target}")),
    };
    let mut state = state.lock().unwrap();
    state.requests.push(Request { target, headers, at: Instant::now() });
    let (status, body) = match decoded {
        _ if state.is_down => return Ok(()),
        _ if !state.faults.is_empty() => {
            Some(state.faults.remove(0)).map(|(status, body)| (status, body.into())).unwrap()
        }
        Err(reason) => ("400 Bad Request", reason),
        Ok(stored) => {
            state.stored.extend(stored);
            ("200 OK", String::new())
        }
    };
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.get_mut().flush()
}

async fn serve_grpc(listener: TcpListener, state: Arc<Mutex<State>>) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let state = state.clone();
        tokio::spawn(async move {
            let Ok(mut connection) = h2::server::handshake(stream).await else { return };
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let state = state.clone();
                tokio::spawn(async move {
                    let (head, mut data) = request.into_parts();
                    let mut body = Vec::new();
                    while let Some(Ok(bytes)) = data.data().await {
                        data.flow_control().release_capacity(bytes.len()).unwrap();
                        body.extend(bytes);
                    }
                    let (trailers, reply) = answer_grpc(&head, &body, &mut state.lock().unwrap());
                    let response = http::Response::builder().header("content-type", "application/grpc");
                    let mut stream = respond.send_response(response.body(()).unwrap(), false)?;
                    let prefix = [0, 0, 0, 0, reply.len() as u8];
                    stream.send_data([&prefix, reply.as_bytes()].concat().into(), false)?;
                    let pairs = trailers.lines().filter_map(|line| line.split_once(": "));
                    stream.send_trailers(
                        pairs.map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap())).collect(),
                    )
                });
            }
        });
    }
}

/// The lines of the trailers, and the reply.
fn answer_grpc(head: &http::request::Parts, body: &[u8], state: &mut State) -> (String, &'static str) {
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()));
    let (target, headers): (_, BTreeMap<_, _>) = (head.uri.path().to_owned(), headers.collect());
    let (&[is_compressed, length @ ..], message) = body.split_first_chunk::<5>().unwrap();
    assert_eq!(u32::from_be_bytes(length) as usize, message.len());
    assert_eq!([&*headers["content-type"], &*headers["te"]], ["application/grpc", "trailers"]);
    let message = match (is_compressed, headers.get("grpc-encoding").map(String::as_str)) {
        (1, Some("gzip")) => unzip(message),
        _ => message.to_vec(),
    };
    let decoded = match &*target {
        "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export" => {
            wire::otlp(&message)
        }
        "/parca.profilestore.v1alpha1.ProfileStoreService/WriteRaw" => wire::parca(&message),
        other => Err(format!("no method {other}")),
    };
    state.requests.push(Request { target, headers, at: Instant::now() });
    match decoded {
        _ if !state.faults.is_empty() => {
            Some(state.faults.remove(0)).map(|(it, reply)| (it.into(), reply)).unwrap()
        }
        Err(reason) => (format!("grpc-status: 3\ngrpc-message: {reason}"), ""),
        Ok(stored) => {
            state.stored.extend(stored);
            ("grpc-status: 0".into(), "")
        }
    }
}
