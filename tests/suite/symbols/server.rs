//! A debuginfod stand-in on loopback, which answers as a test tells it to.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub fn respond(output: &mut dyn Write, status: u16, headers: &str, body: &[u8]) -> io::Result<()> {
    let length = body.len();
    write!(output, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n")?;
    output.write_all(body)
}

impl Server {
    /// `answer` is given the path, and how many requests came before.
    pub fn new(
        answer: impl Fn(&str, usize, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for (earlier, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                requests.lock().unwrap().push(head.clone());
                let answer = answer.clone();
                std::thread::spawn(move || {
                    answer(head.split(' ').nth(1).unwrap_or_default(), earlier, &mut stream)
                });
            }
        });
        server
    }

    pub fn sending(body: Vec<u8>) -> Self {
        Self::new(move |_, _, output| respond(output, 200, "", &body))
    }

    pub fn failing(status: u16) -> Self {
        Self::new(move |_, _, output| respond(output, status, "", b""))
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    pub fn paths(&self) -> Vec<String> {
        self.requests().iter().map(|head| head.split(' ').nth(1).unwrap().into()).collect()
    }
}
