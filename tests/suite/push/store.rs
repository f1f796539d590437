//! A server of both protocols.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::wire::{self, Stored};
use crate::support::Stacks;

#[derive(Debug)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub at: Instant,
}

#[derive(Default)]
pub struct State {
    /// What it answers next, as a status, perhaps headers, and a body, in place of storing.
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
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body)?;

    let header = |name| headers.get(name).map_or("", String::as_str);
    let decoded = match (header("content-type"), header("content-encoding")) {
        ("application/proto", "") if target.ends_with("/push.v1.PusherService/Push") => {
            wire::pyroscope(&body)
        }
        ("application/x-protobuf", "gzip") if target.ends_with("/v1development/profiles") => {
            wire::otlp(&body)
        }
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
