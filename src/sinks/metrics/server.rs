//! Serves a run's health over HTTP.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which metrics are served"
)]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::health::Health;
use crate::pipeline::{Event, Sink, UnwoundSample};

/// `/healthz` fails after this long without a tick. It is long, since fetching debug files can stall a run.
const MAX_STALL: Duration = Duration::from_secs(120);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 16;

struct State {
    health: Health,
    latest_event: Instant,
}

/// Serves `/metrics` in Prometheus's text format, and `/healthz`, until it is dropped.
///
/// The metrics are the run's counts of samples, this process's costs, and the scheduler's metrics of
/// the programs that ran in the last five minutes. There is no authentication.
pub struct MetricsServer {
    state: Arc<Mutex<State>>,
    listener: TcpListener,
}

impl MetricsServer {
    /// Begins to listen at `address`.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        let state = Arc::new(Mutex::new(State { health: Health::default(), latest_event: Instant::now() }));
        let (for_thread, accepting) = (Arc::downgrade(&state), listener.try_clone()?);
        std::thread::Builder::new()
            .name("stackreel-serve".into())
            .spawn(move || serve(&accepting, &for_thread))?;
        Ok(Self { state, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Adds the counts of a push.
    #[cfg(feature = "push")]
    #[must_use]
    pub fn with_push(self, push: crate::sinks::PushHealth) -> Self {
        self.state.lock().health.push = Some(push);
        self
    }
}

fn serve(listener: &TcpListener, state: &Weak<Mutex<State>>) {
    for stream in listener.incoming() {
        match stream {
            // The sink has shut the socket down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
            Ok(_) if state.weak_count() > MAX_CONNECTIONS => {}
            Ok(stream) => {
                let state = state.clone();
                let _ = std::thread::Builder::new().spawn(move || answer(stream, &state));
            }
        }
    }
}

/// The method and the path.
fn request(stream: &mut TcpStream) -> io::Result<(String, String)> {
    let (mut bytes, mut length, began) = (vec![0; MAX_REQUEST_BYTES], 0, Instant::now());
    loop {
        stream.set_read_timeout(Some(REQUEST_TIMEOUT.saturating_sub(began.elapsed())))?;
        length += Some(stream.read(&mut bytes[length..])?)
            .filter(|it| *it > 0)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..length]).map_err(io::Error::other)?.is_complete() {
            let path = request.path.and_then(|it| it.split('?').next());
            return Ok((request.method.unwrap_or_default().into(), path.unwrap_or_default().into()));
        }
    }
}

fn answer(mut stream: TcpStream, state: &Weak<Mutex<State>>) -> io::Result<()> {
    let (method, path) = request(&mut stream)?;
    let Some(shared) = state.upgrade() else { return Ok(()) };
    let (state, mut body) = (shared.lock(), Vec::new());
    let status = match (&*method, &*path) {
        ("GET" | "HEAD", "/metrics") => state.health.write(&mut body).map(|()| "200 OK")?,
        ("GET" | "HEAD", "/healthz") if state.latest_event.elapsed() < MAX_STALL => "200 OK",
        ("GET" | "HEAD", "/healthz") => "503 Service Unavailable",
        ("GET" | "HEAD", _) => "404 Not Found",
        _ => "405 Method Not Allowed",
    };
    drop(state);
    if body.is_empty() {
        writeln!(body, "{}", &status[4..])?;
    }
    let headers =
        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\nConnection: close";
    let head = format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat())
}

impl Sink for MetricsServer {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let mut state = self.state.lock();
        state.health.event(event);
        if matches!(event, Event::Tick(_)) {
            state.latest_event = Instant::now();
        }
        Ok(())
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.state.lock().health.sample(sample);
        Ok(())
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
