//! Tasks of tokio's that wait for good under known awaits. Its arguments are `threads` or `single`, and how many tasks
//! respond.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

const LONG: Duration = Duration::from_secs(3600);

async fn query() {
    sleep(LONG).await; // the await in query
}

async fn respond() {
    sleep(Duration::from_millis(1)).await;
    query().await; // the await in respond
}

struct Inbox(Notify);

impl Inbox {
    async fn receive<T>(self: Arc<Self>, _: T) {
        self.0.notified().await;
    }
}

#[inline(never)]
fn erased(future: impl Future<Output = ()> + Send + 'static) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(future)
}

async fn through_boxes() {
    Box::pin(async { erased(query()).await }).await;
}

async fn through_a_reference() {
    let mut pinned = Box::pin(query());
    (&mut pinned).await;
}

async fn with_a_timeout() {
    let _ = timeout(LONG, query()).await;
}

/// What `select!` and `join!` expand to. They would need tokio's macros, which are slow to build.
async fn selecting(inbox: Arc<Inbox>) {
    let mut futures = (Box::pin(query()), Box::pin(inbox.receive(0)));
    let futures = &mut futures;
    poll_fn(|context| match futures.0.as_mut().poll(context) {
        Poll::Pending => futures.1.as_mut().poll(context),
        ready => ready,
    })
    .await;
}

async fn supervise() {
    tokio::spawn(child()).await.unwrap();
}

async fn child() {
    query().await;
}

async fn descend(depth: u32) {
    if depth == 0 { query().await } else { Box::pin(descend(depth - 1)).await }
}

async fn serve(tasks: usize) {
    let inbox = Arc::new(Inbox(Notify::new()));
    for _ in 0..tasks {
        tokio::spawn(respond());
    }
    tokio::spawn(inbox.clone().receive("mail"));
    tokio::spawn(through_boxes());
    tokio::spawn(through_a_reference());
    tokio::spawn(with_a_timeout());
    tokio::spawn(erased(with_a_timeout()));
    tokio::spawn(selecting(inbox));
    tokio::spawn(supervise());
    tokio::spawn(descend(2));
    sleep(Duration::from_millis(50)).await;
    println!("ready");
    query().await;
}

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let mut builder =
        if arguments[1] == "threads" { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    builder.enable_time().build().unwrap().block_on(serve(arguments[2].parse().unwrap()));
}
