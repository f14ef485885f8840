//! The healer's requests for one Pod, and when to send them again.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use prometheus::IntCounterVec;
use serde_json::json;
use tracing::{info, warn};

use super::case::Plan;
use super::notices;
use crate::cluster::events::{Event, Subject};
use crate::cluster::{Api, Collection};
use crate::pod::{FAILED_IMAGES, Metadata, Pod};

const LONGEST_RESEND: Duration = Duration::from_secs(20);
const LONGEST_AFTER_REFUSAL: Duration = Duration::from_secs(300);
/// Writes that changed no image before the container counts as stuck.
const PATIENCE: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Attempts {
    count: u32,
    not_before: Option<Instant>,
    refusal: Option<Event>,
    /// The version that lost a race; a newer one may be written at once.
    outdated: Option<String>,
    told: HashSet<(&'static str, String)>,
}

impl Attempts {
    pub fn reset(&mut self) {
        *self = Self {
            told: std::mem::take(&mut self.told),
            ..Self::default()
        };
    }

    /// Drops from a plan what is done or not yet due, and adds what the failed attempts mean.
    pub fn adjust(&self, mut plan: Plan, pod: &Metadata, now: Instant) -> Plan {
        let obstacle = self
            .refusal
            .clone()
            .or_else(|| (self.count >= PATIENCE).then(notices::unheard));
        if let Some(notice) = obstacle.filter(|_| !plan.moving.is_empty()) {
            plan.stuck.extend(
                plan.moving
                    .iter()
                    .map(|(name, cause)| (name.clone(), *cause)),
            );
            plan.notices.push(notice);
        }
        let has_caught_up = self
            .outdated
            .as_ref()
            .is_some_and(|version| *version != pod.resource_version);
        plan.failed_images
            .take_if(|_| !has_caught_up && self.not_before.is_some_and(|at| now < at));
        plan.notices
            .retain(|notice| !self.told.contains(&(notice.reason, notice.topic.clone())));
        plan
    }

    pub async fn carry_out(
        mut self,
        api: &Api,
        pod: &Pod,
        plan: Plan,
        heals: &IntCounterVec,
    ) -> Self {
        let Some(metadata) = &pod.metadata else {
            return self;
        };
        let Metadata {
            namespace,
            name,
            uid,
            resource_version: version,
            ..
        } = metadata;
        let subject = Subject {
            kind: "Pod",
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid.clone(),
        };
        for notice in plan.notices {
            warn!(
                namespace,
                pod = name,
                reason = notice.reason,
                "{}",
                notice.message
            );
            api.publish(&subject, &notice).await;
            self.told.insert((notice.reason, notice.topic));
        }
        let Some(failed_images) = plan.failed_images else {
            return self;
        };

        let changes = json!({"metadata": {"annotations": {FAILED_IMAGES: failed_images}}});
        let written = api
            .swap::<Pod>(&Collection::core("pods", namespace), name, version, changes)
            .await;
        let mut longest = LONGEST_RESEND;
        self.outdated = None;
        match written {
            Ok(stored) => {
                (self.count, self.refusal) = (self.count + 1, None);
                let after = stored.images_by_name();
                for slot in pod.slots() {
                    let image = after
                        .get(&(slot.place, slot.name))
                        .filter(|image| **image != slot.image);
                    let (Some(image), Some(&cause)) = (image, plan.moving.get(slot.name)) else {
                        continue;
                    };
                    heals.with_label_values(&[cause.as_str()]).inc();
                    let event = notices::moved(version, slot.name, slot.image, image, cause);
                    info!(
                        namespace,
                        pod = name,
                        reason = event.reason,
                        "{}",
                        event.message
                    );
                    api.publish(&subject, &event).await;
                }
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.outdated = Some(version.clone())
            }
            Err(error) => {
                self.count += 1;
                if matches!(error.code(), Some(400 | 403 | 413 | 422)) {
                    (self.refusal, longest) = (
                        Some(notices::refused(metadata, &error.to_string())),
                        LONGEST_AFTER_REFUSAL,
                    );
                } else {
                    warn!(namespace, pod = name, %error, "cannot ask for a move; retrying");
                }
            }
        }
        let pause = Duration::from_secs(1 << self.count.saturating_sub(1).min(10));
        self.not_before = Some(Instant::now() + pause.min(longest));
        self
    }
}
