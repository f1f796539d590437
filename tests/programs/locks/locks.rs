//! Contends for the locks of `std` and parking_lot, while other threads idle on their conditions and channels.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{mpsc, Condvar, Mutex, RwLock};
use std::thread::{park, sleep, spawn};
use std::time::Duration;

static STD_MUTEX: Mutex<u64> = Mutex::new(0);
static STD_RWLOCK: RwLock<u64> = RwLock::new(0);
static LOT_MUTEX: parking_lot::Mutex<u64> = parking_lot::Mutex::new(0);
static LOT_RWLOCK: parking_lot::RwLock<u64> = parking_lot::RwLock::new(0);
static ARRIVED: AtomicUsize = AtomicUsize::new(0);

#[inline(never)]
fn wait_for(lock: fn() -> u64) -> u64 {
    ARRIVED.fetch_add(1, Ordering::SeqCst);
    lock() + 1
}

#[inline(never)]
fn hold() -> Vec<std::thread::JoinHandle<u64>> {
    let _guards = (STD_MUTEX.lock(), STD_RWLOCK.write(), LOT_MUTEX.lock(), LOT_RWLOCK.read());
    let locks: [fn() -> u64; 5] = [
        || *STD_MUTEX.lock().unwrap(),
        || *STD_RWLOCK.read().unwrap(),
        || *STD_RWLOCK.write().unwrap(),
        || *LOT_MUTEX.lock(),
        || *LOT_RWLOCK.write(),
    ];
    // One at a time, since the value that a reader waits on depends on whether a writer came before it.
    let waiters = locks.map(|lock| {
        let earlier = ARRIVED.load(Ordering::SeqCst);
        let waiter = spawn(move || wait_for(lock));
        while ARRIVED.load(Ordering::SeqCst) == earlier {
            sleep(Duration::from_millis(1));
        }
        sleep(Duration::from_millis(5));
        waiter
    });
    sleep(Duration::from_millis(400));
    waiters.into()
}

fn main() {
    static FILLED: Condvar = Condvar::new();
    // The condition's counter then has the value of a contended mutex.
    FILLED.notify_one();
    FILLED.notify_one();
    let (_sender, receiver) = mpsc::channel::<()>();
    spawn(|| drop(FILLED.wait(Mutex::new(()).lock().unwrap())));
    spawn(|| parking_lot::Condvar::new().wait(&mut parking_lot::Mutex::new(()).lock()));
    spawn(move || receiver.recv());
    spawn(park);
    let waiters = spawn(hold).join().unwrap();
    FILLED.notify_one();
    waiters.into_iter().for_each(|it| drop(it.join()));
}
