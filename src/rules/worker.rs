//! One thread that reads all large rules, one set at a time.
//!
//! The allocator keeps freed memory apart for each thread. If large rules were read on whichever thread of
//! a pool is free, each would hold on to tens of megabytes, and two could be read at once.

use std::sync::{LazyLock, mpsc};

use super::{Rules, RulesError};

/// Smaller rules cost less than the thread would.
pub const LARGE_BYTES: usize = 32 << 10;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel::<Job>();
    // If the thread cannot start, the channel closes, and each caller does its own work.
    let _ = std::thread::Builder::new()
        .name("rules".into())
        .stack_size(8 << 20)
        .spawn(move || {
            for job in jobs {
                job();
            }
        });
    sender
});

/// Blocks until `read` has run.
pub fn run(
    read: impl FnOnce() -> Result<Rules, RulesError> + Send + 'static,
) -> Result<Rules, RulesError> {
    let (sender, answer) = mpsc::channel();
    let job = Box::new(move || drop(sender.send(read())));
    if let Err(mpsc::SendError(job)) = JOBS.send(job) {
        job();
    }
    answer.recv().unwrap_or_else(|_| {
        Err(RulesError::unplaced(
            "the thread that reads rules has ended",
        ))
    })
}
