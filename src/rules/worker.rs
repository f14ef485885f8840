//! One thread that reads all large rules, one set at a time.
//!
//! The allocator keeps freed memory apart for each thread. If large rules were read on whichever thread of
//! a pool is free, each would hold on to tens of megabytes, and two could be read at once.

use std::sync::{LazyLock, mpsc};
use std::thread;

/// Smaller rules cost less than the thread would.
pub const LARGE_BYTES: usize = 32 << 10;
const NAME: &str = "rules";

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    // If the thread cannot start, the channel closes, and each caller does its own work.
    let _ = thread::Builder::new().name(NAME.into()).spawn(move || {
        for job in jobs {
            job();
        }
    });
    sender
});

/// Blocks until `work` has run on that thread, and gives `None` only if it panicked there.
pub fn on_rules_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if thread::current().name() == Some(NAME) {
        return Some(work());
    }
    let (sender, answer) = mpsc::channel();
    let job = Box::new(move || drop(sender.send(work())));
    if let Err(mpsc::SendError(job)) = JOBS.send(job) {
        job();
    }
    answer.recv().ok()
}
