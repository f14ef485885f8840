//! What to do about one Pod that cannot pull. No I/O, and the time is an argument.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::notices;
use crate::cluster::events::Event;
use crate::healing::Sources;
use crate::pod::pull_failure::Cause;
use crate::pod::{Place, Pod, Policy, Records, Slot};
use crate::rules::Reason;

const FIRST_REST: Duration = Duration::from_secs(5 * 60);
const LONGEST_REST: Duration = Duration::from_secs(60 * 60);
/// By now the kubelet has tried again, whether or not we saw it.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(330);

/// Changes when another round might go better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub rules: u64,
    pub recoveries: u64,
}

/// What a container's status no longer shows.
struct History {
    image: String,
    failures: usize,
    cause: Cause,
    /// Since when a bare back-off proves nothing: it may be left from an earlier round, or from throttling.
    untried_since: Option<Instant>,
    round: Epoch,
    parked_at: Option<Instant>,
    has_parked: bool,
    rest: Duration,
}

#[derive(Default)]
pub struct Case {
    pub pod: Pod,
    histories: HashMap<String, History>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The new value of the failed-images annotation. Writing it, even unchanged, makes the moves.
    pub failed_images: Option<String>,
    pub moving: BTreeMap<String, Cause>,
    pub stuck: BTreeMap<String, Cause>,
    pub notices: Vec<Event>,
}

enum Step {
    Wait,
    Write(Vec<String>),
    Stuck(Option<Event>),
}

impl Case {
    /// Takes in a newer version of the Pod, and says whether any image has changed.
    pub fn observe(&mut self, pod: Pod, epoch: Epoch, now: Instant) -> bool {
        let records = Records::read(&pod);
        let waiting: HashMap<_, _> = pod.waiting().collect();
        let mut earlier = std::mem::take(&mut self.histories);
        let mut has_moved = false;
        for slot in pod.slots().filter(|slot| slot.place != Place::Volume) {
            let Some(waiting) = waiting.get(slot.name) else {
                continue;
            };
            let mut history = earlier
                .remove(slot.name)
                .unwrap_or_else(|| History::new(slot.image, epoch));
            let failures = records.failed(&slot).len();
            if std::mem::replace(&mut history.failures, failures) > failures {
                history.start_round(epoch, now);
            }
            if history.image != slot.image {
                (history.image, history.untried_since, history.parked_at) =
                    (slot.image.into(), Some(now), None);
                has_moved = true;
            }
            if waiting.is_throttled() {
                history.untried_since = Some(now);
            } else if waiting.fails_to_pull(slot.image) {
                history.untried_since.take_if(|_| !waiting.is_back_off());
                // Before 1.32 a back-off does not repeat the error.
                history.cause = Some(Cause::of_message(&waiting.message))
                    .filter(|c| *c != Cause::Unknown)
                    .unwrap_or(history.cause);
            }
            self.histories.insert(slot.name.into(), history);
        }
        self.pod = pod;
        has_moved
    }

    pub fn plan(&mut self, policy: Policy<'_>, epoch: Epoch, now: Instant) -> Plan {
        let (pod, mut plan) = (&self.pod, Plan::default());
        let Some(metadata) = &pod.metadata else {
            return plan;
        };
        let context = pod.context(&metadata.namespace, policy);
        if matches!(
            context.exemption,
            Some(Reason::PodSkipped | Reason::StaticPod)
        ) {
            return plan;
        }
        let records = Records::read(pod);
        let mut failed = records.failed.clone();
        let waiting: HashMap<_, _> = pod
            .waiting()
            .filter(|(_, waiting)| waiting.is_about_pulling())
            .collect();
        for slot in pod.slots() {
            if !slot.place.is_movable() {
                let is_about_slot = |name: &str| slot.place == Place::Volume || name == slot.name;
                let failure = waiting.iter().find(|(name, waiting)| {
                    is_about_slot(name) && waiting.fails_to_pull(slot.image)
                });
                plan.notices
                    .extend(failure.map(|_| notices::fixed_in_place(metadata, &slot)));
                // A debug container stays in its Pod for good, and holds nothing up.
                let failure = failure.filter(|_| slot.place == Place::Volume);
                plan.stuck.extend(
                    failure.map(|(_, waiting)| {
                        (slot.key().into(), Cause::of_message(&waiting.message))
                    }),
                );
                continue;
            }
            let (Some(waiting), Some(history)) =
                (waiting.get(slot.name), self.histories.get_mut(slot.name))
            else {
                continue;
            };
            let sources = Sources::of(pod, &slot, records.original(&slot), context, policy);
            let step = match sources.reason {
                _ if !waiting.fails_to_pull(slot.image) => Step::Wait,
                Some(Reason::Paused) => Step::Stuck(None),
                _ if sources.candidates.is_empty() => {
                    Step::Stuck(Some(notices::nowhere_to_go(metadata, &slot, &sources)))
                }
                _ => history.next_step(&slot, &sources, records.failed(&slot), epoch, now),
            };
            let is_parked = history.parked_at.is_some() && matches!(step, Step::Stuck(_));
            plan.notices.extend(
                is_parked.then(|| notices::parked(metadata, &slot, &sources, history.cause)),
            );
            plan.stuck.extend(
                (history.has_parked || matches!(step, Step::Stuck(_)))
                    .then(|| (slot.name.into(), history.cause)),
            );
            match step {
                Step::Wait => {}
                Step::Stuck(notice) => plan.notices.extend(notice),
                Step::Write(list) => {
                    failed.insert(slot.name.into(), list);
                    plan.moving.insert(slot.name.into(), history.cause);
                }
            }
        }
        plan.failed_images = serde_json::to_string(&failed)
            .ok()
            .filter(|_| !plan.moving.is_empty());
        plan
    }
}

impl History {
    fn new(image: &str, round: Epoch) -> Self {
        let (image, cause) = (image.into(), Cause::Unknown);
        Self {
            image,
            failures: 0,
            cause,
            untried_since: None,
            round,
            parked_at: None,
            has_parked: false,
            rest: FIRST_REST,
        }
    }

    fn start_round(&mut self, epoch: Epoch, now: Instant) {
        // Half, because the other replica's timer may have fired first.
        if self
            .parked_at
            .take()
            .is_some_and(|at| now - at >= self.rest / 2)
        {
            self.rest = LONGEST_REST.min(self.rest * 2);
        }
        self.round = epoch;
    }

    fn next_step(
        &mut self,
        slot: &Slot<'_>,
        sources: &Sources<'_>,
        failed: &[String],
        epoch: Epoch,
        now: Instant,
    ) -> Step {
        if !failed.iter().any(|image| image == slot.image) {
            if self
                .untried_since
                .is_some_and(|since| now - since < LONGEST_BACK_OFF)
            {
                return Step::Wait;
            }
            let mut list = failed.to_vec();
            list.retain(|image| sources.offers(image) || image == sources.original);
            list.push(slot.image.into());
            return Step::Write(list);
        }
        if sources.target(failed) != Some(slot.image) {
            return Step::Write(failed.to_vec());
        }
        self.has_parked = true;
        let has_rested = now - *self.parked_at.get_or_insert(now) >= self.rest;
        // The kubelet itself retries the image we are parked on.
        let mut others = sources
            .candidates
            .iter()
            .filter(|candidate| candidate.image != slot.image);
        let is_worth_a_round = others.any(|other| {
            has_rested
                || epoch.rules != self.round.rules
                || (epoch.recoveries != self.round.recoveries && !other.is_down)
        });
        if is_worth_a_round {
            Step::Write(vec![slot.image.into()])
        } else {
            Step::Stuck(None)
        }
    }
}
