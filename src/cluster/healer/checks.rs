//! The last looks before a move. Pods that ask at the same moment share one look.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout;

use super::kubelet_events::{Pulls, pulls_under_way};
use super::now;
use crate::cluster::Api;
use crate::healing::{Check, Write};
use crate::registry::probe::Prober;

/// Healing must work with no Events at all, so it does not wait long for them.
const EVENTS_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REUSE: Duration = Duration::from_secs(1);

pub struct Checker {
    api: Api,
    prober: Prober,
    pulls: Looks<Pulls>,
    probes: Looks<bool>,
}

impl Checker {
    pub fn new(api: Api, prober: Prober) -> Self {
        Self {
            api,
            prober,
            pulls: Looks(Mutex::default()),
            probes: Looks(Mutex::default()),
        }
    }

    pub async fn all_hold(&self, write: &Write) -> bool {
        let namespace = &write.pod.namespace;
        for check in &write.checks {
            let holds = match check {
                Check::HostDown(host) => {
                    *self.probes.share(host, self.prober.finds_down(host)).await
                }
                Check::NoPull { container, since } => {
                    let pulls = self
                        .pulls
                        .share(namespace, self.list_pulls(namespace))
                        .await;
                    let began = pulls.get(&(write.uid.clone(), container.clone()));
                    began.is_none_or(|began| since.is_some_and(|since| *began < since))
                }
            };
            if !holds {
                return false;
            }
        }
        true
    }

    async fn list_pulls(&self, namespace: &str) -> Pulls {
        match timeout(EVENTS_TIMEOUT, pulls_under_way(&self.api, namespace)).await {
            Ok(Ok(pulls)) => pulls,
            _ => Pulls::new(),
        }
    }
}

struct Look<T> {
    found: Arc<T>,
    fresh_until: Instant,
}

type SharedLook<T> = Arc<Mutex<Option<Look<T>>>>;

struct Looks<T>(Mutex<HashMap<String, SharedLook<T>>>);

impl<T> Looks<T> {
    /// A look is reused for a few times as long as it took, so a cheap one is always fresh.
    async fn share(&self, key: &str, look: impl Future<Output = T>) -> Arc<T> {
        let is_fresh = |look: &&Look<T>| now() < look.fresh_until;
        let shared = {
            let mut all = self.0.lock().await;
            all.retain(|_, shared| {
                Arc::strong_count(shared) > 1
                    || shared
                        .try_lock()
                        .is_ok_and(|look| look.iter().any(|look| is_fresh(&look)))
            });
            all.entry(key.into()).or_default().clone()
        };
        let mut latest = shared.lock().await;
        if let Some(latest) = latest.as_ref().filter(is_fresh) {
            return latest.found.clone();
        }
        let started = now();
        let found = Arc::new(look.await);
        let reuse = MAX_REUSE.min((now() - started) * 4);
        *latest = Some(Look {
            found: found.clone(),
            fresh_until: now() + reuse,
        });
        found
    }
}
