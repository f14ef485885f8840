//! Gets Pods that cannot pull running again. It only notes each failure in an annotation; admission,
//! which that write passes through, changes the image.

mod case;
mod notices;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::{IntCounterVec, IntGaugeVec};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};

use super::list::whole;
use super::namespaces::LiveNamespaces;
use super::watch::{Change, Key};
use super::{Api, Collection};
use crate::pod::pull_failure::Cause;
use crate::pod::{Pod, Policy};
use crate::rules::{Health, Rules};
use case::{Case, Epoch, Plan};
use write::Attempts;

/// Forty Pods a second.
const PACE: Duration = Duration::from_millis(25);
const MAX_IN_FLIGHT: usize = 8;
const SWEEP: Duration = Duration::from_secs(1);

pub struct Healer {
    pub api: Api,
    pub pod_selector: Option<String>,
    pub rules: watch::Receiver<Option<Arc<Rules>>>,
    pub health: watch::Receiver<Arc<Health>>,
    pub namespaces: LiveNamespaces,
    pub heals: IntCounterVec,
    pub stuck: IntGaugeVec,
}

#[derive(Default)]
struct Tracked {
    case: Case,
    attempts: Attempts,
    /// Queued, or being written.
    is_busy: bool,
    has_moved: bool,
}

#[derive(Default)]
struct Ward {
    pods: HashMap<Key, Box<Tracked>>,
    queue: VecDeque<Key>,
    epoch: Epoch,
}

/// Memory follows these Pods alone: those that fail to pull, or are trying the next candidate.
fn needing_care(json: &str) -> Option<Box<Pod>> {
    let pod: Pod = whole(json)?;
    let is_healing = pod.annotations()?.failed_images.is_some();
    let needs_care = pod
        .waiting()
        .any(|(_, waiting)| is_healing || waiting.is_about_pulling());
    (needs_care && pod.metadata.as_ref()?.deletion_timestamp.is_none()).then(|| pod.into())
}

fn ticker(period: Duration) -> Interval {
    let mut ticker = tokio::time::interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

fn uid(pod: &Pod) -> Option<&str> {
    pod.metadata.as_ref().map(|metadata| &*metadata.uid)
}

impl Healer {
    pub async fn run(mut self) {
        let mut changes = self.api.watch(
            Collection::live_pods(None).labelled(self.pod_selector.as_deref()),
            needing_care,
        );
        let (mut pace, mut sweep) = (ticker(PACE), ticker(SWEEP));
        let mut writes: JoinSet<(Key, Pod, Attempts)> = JoinSet::new();
        let mut ward = Ward::default();
        loop {
            tokio::select! {
                change = changes.recv() => match change {
                    None => return,
                    Some(Change::One(key, None)) => drop(ward.pods.remove(&key)),
                    Some(Change::One(key, Some(pod))) => {
                        let earlier = ward.pods.remove(&key);
                        self.admit(&mut ward, key, *pod, earlier);
                    }
                    Some(Change::All(pods)) => {
                        let mut earlier = std::mem::take(&mut ward.pods);
                        for (key, pod) in pods {
                            let earlier = earlier.remove(&key);
                            self.admit(&mut ward, key, *pod, earlier);
                        }
                    }
                },
                Ok(()) = self.rules.changed() => ward.epoch.rules += 1,
                Ok(()) = self.health.changed() => ward.epoch.recoveries = self.health.borrow().recoveries,
                _ = sweep.tick() => self.sweep(&mut ward),
                Some(Ok((key, pod, attempts))) = writes.join_next() => {
                    if let Some(tracked) = ward.pods.get_mut(&key).filter(|tracked| uid(&tracked.case.pod) == uid(&pod)) {
                        (tracked.attempts, tracked.is_busy) = (attempts, false);
                    }
                }
                _ = pace.tick(), if !ward.queue.is_empty() && writes.len() < MAX_IN_FLIGHT => {
                    self.start_next(&mut ward, &mut writes);
                }
            }
        }
    }

    fn admit(&self, ward: &mut Ward, key: Key, pod: Pod, earlier: Option<Box<Tracked>>) {
        let mut tracked = earlier
            .filter(|tracked| uid(&tracked.case.pod) == uid(&pod))
            .unwrap_or_default();
        tracked.has_moved |= tracked.case.observe(pod, ward.epoch, Instant::now());
        let plan = self.plan(&key, &mut tracked, ward.epoch);
        enqueue(&mut ward.queue, &key, &mut tracked, &plan);
        ward.pods.insert(key, tracked);
    }

    /// Catches up with the time, the rules, the probes and the namespaces' labels.
    fn sweep(&self, ward: &mut Ward) {
        let mut stuck: BTreeMap<Cause, i64> = Cause::all().map(|cause| (cause, 0)).collect();
        for (key, tracked) in &mut ward.pods {
            let plan = self.plan(key, tracked, ward.epoch);
            plan.stuck
                .values()
                .for_each(|cause| *stuck.entry(*cause).or_default() += 1);
            enqueue(&mut ward.queue, key, tracked, &plan);
        }
        stuck
            .into_iter()
            .for_each(|(cause, count)| self.stuck.with_label_values(&[cause.as_str()]).set(count));
    }

    fn start_next(&self, ward: &mut Ward, writes: &mut JoinSet<(Key, Pod, Attempts)>) {
        while let Some(key) = ward.queue.pop_front() {
            let Some(tracked) = ward.pods.get_mut(&key) else {
                continue;
            };
            // The other replica may have got there while this Pod waited its turn.
            tracked.is_busy = false;
            let plan = self.plan(&key, tracked, ward.epoch);
            if has_work(&plan) {
                tracked.is_busy = true;
                let (api, heals) = (self.api.clone(), self.heals.clone());
                let (pod, attempts) = (tracked.case.pod.clone(), tracked.attempts.clone());
                writes.spawn(async move {
                    let attempts = attempts.carry_out(&api, &pod, plan, &heals).await;
                    (key, pod, attempts)
                });
                return;
            }
        }
    }

    fn plan(&self, key: &Key, tracked: &mut Tracked, epoch: Epoch) -> Plan {
        let mode = self
            .namespaces
            .borrow()
            .as_ref()
            .map(|namespaces| namespaces.mode(&key.namespace));
        let (Some(rules), Some(mode)) =
            (&*self.rules.borrow(), mode.filter(|mode| mode.rewrites()))
        else {
            return Plan::default();
        };
        let now = Instant::now();
        let plan = tracked.case.plan(
            Policy {
                rules,
                health: &self.health.borrow(),
                mode,
            },
            epoch,
            now,
        );
        if !tracked.is_busy && (std::mem::take(&mut tracked.has_moved) || plan.moving.is_empty()) {
            tracked.attempts.reset();
        }
        tracked
            .case
            .pod
            .metadata
            .as_ref()
            .map(|pod| tracked.attempts.adjust(plan, pod, now))
            .unwrap_or_default()
    }
}

fn has_work(plan: &Plan) -> bool {
    plan.failed_images.is_some() || !plan.notices.is_empty()
}

fn enqueue(queue: &mut VecDeque<Key>, key: &Key, tracked: &mut Tracked, plan: &Plan) {
    if has_work(plan) && !std::mem::replace(&mut tracked.is_busy, true) {
        queue.push_back(key.clone());
    }
}
