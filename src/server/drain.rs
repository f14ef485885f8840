//! Shuts down without missing a call. Since we fail open, a missed call is a Pod that cannot pull.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

/// Inside the kubelet's grace period of 30 s.
const LONGEST_DRAIN: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Drain {
    has_begun: AtomicBool,
    called: Notify,
    pub(super) stop: CancellationToken,
}

/// Made early, so that no signal finds us unprepared.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn install() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }
}

impl Drain {
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    pub(super) fn note_call(&self) {
        if self.has_begun() {
            self.called.notify_one();
        }
    }

    /// After SIGTERM, goes on until our endpoint is `withdrawn` and then no call has come for `quiet`,
    /// since every proxy learns of that in its own time. SIGINT stops at once.
    pub async fn run(
        &self,
        mut signals: Signals,
        withdrawn: impl Future<Output = ()>,
        quiet: Duration,
    ) {
        let drained = async {
            signals.terminate.recv().await;
            info!("draining");
            self.has_begun.store(true, Ordering::Relaxed);
            let silence = async {
                withdrawn.await;
                while timeout(quiet, self.called.notified()).await.is_ok() {}
            };
            let _ = timeout(LONGEST_DRAIN, silence).await;
        };
        tokio::select! {
            () = drained => {}
            _ = signals.interrupt.recv() => {}
        }
        self.stop.cancel();
    }
}
