//! Works out what each image of a Pod becomes.

use std::borrow::Cow;
use std::collections::HashMap;

use super::review::PodChange;
use super::{Outcome, patch};
use crate::healing::Sources;
use crate::pod::annotations::Records;
use crate::pod::wire::Text;
use crate::pod::{Mode, Place, Pod, Policy, Slot, Waiting};
use crate::rules::{Context, Reason};
use crate::text::Printable;

/// The API server shows 4096 characters of warnings at most.
const MAX_AUDIT_WARNINGS: usize = 12;

#[derive(Debug)]
pub struct Change<'a> {
    pub container: String,
    pub before: String,
    pub after: String,
    pub kind: ChangeKind<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind<'a> {
    /// A new image, sent to a mirror by the rule with this `from` and `to`.
    Rewritten { from: &'a str, to: &'a str },
    /// An image that failed to pull, moved to another candidate.
    Moved,
    /// An update that would have undone a rewrite.
    Held,
}

struct Mutation<'p, 'a, 'o> {
    policy: Policy<'a>,
    context: Context<'p>,
    /// As the request has them.
    given: &'p Records<'p>,
    /// As they should be afterwards.
    records: Records<'p>,
    pull_secrets: Vec<&'a str>,
    outcome: &'o mut Outcome<'a>,
}

/// The stored Pod of an UPDATE.
struct Stored<'p, 'a> {
    pod: &'p Pod<Text<'a>>,
    images: HashMap<(Place, &'p str), &'p str>,
    waiting: HashMap<&'p str, &'p Waiting<Text<'a>>>,
    records: &'p Records<'p>,
}

pub fn mutate<'a>(change: &PodChange<'_, 'a>, policy: Policy<'a>, outcome: &mut Outcome<'a>) {
    let given = Records::read(change.new);
    let old_records = change.old.map(Records::read).unwrap_or_default();
    let context = change.new.context(change.namespace, policy);
    let mut mutation = Mutation {
        policy,
        context,
        given: &given,
        records: Records::default(),
        pull_secrets: Vec::new(),
        outcome,
    };

    match change.old {
        None => mutation.create(change.new),
        Some(pod) => {
            let stored = Stored {
                pod,
                images: pod.images_by_name(),
                waiting: pod.waiting().collect(),
                records: &old_records,
            };
            for slot in change
                .new
                .slots()
                .filter(|slot| (slot.place == Place::EphemeralContainer) == change.is_ephemeral)
            {
                match stored.images.get(&(slot.place, slot.name)) {
                    Some(image) if !change.is_ephemeral => {
                        mutation.update(&slot, &Slot { image, ..slot }, &stored)
                    }
                    None if change.is_ephemeral => mutation.rewrite(&slot, None),
                    _ => {}
                }
            }
        }
    }

    let Mutation {
        records,
        pull_secrets,
        outcome,
        ..
    } = mutation;
    if policy.mode == Mode::Audit {
        return report_only(outcome);
    }
    if change.old.is_none() {
        patch::append_pull_secrets(change.new, &pull_secrets, &mut outcome.response);
    }
    // The API server drops annotation changes on that subresource.
    if !change.is_ephemeral {
        patch::write_records(change.new, &given, &records, &mut outcome.response);
    }
}

impl<'p, 'a: 'p> Mutation<'p, 'a, '_> {
    fn create(&mut self, pod: &'p Pod<Text<'a>>) {
        let mut is_second_pass = false;
        for slot in pod
            .slots()
            .filter(|slot| slot.place != Place::EphemeralContainer)
        {
            let recorded = self.given.original(&slot);
            is_second_pass |= recorded.is_some();
            self.rewrite(&slot, recorded);
        }
        if is_second_pass {
            self.outcome.skips.clear();
        }
    }

    /// Treats an image as new. `recorded` is what an earlier pass found in its place.
    fn rewrite(&mut self, slot: &Slot<'p>, recorded: Option<&'p str>) {
        let decide = |image| {
            self.policy
                .rules
                .decide(image, slot.context(self.context), self.policy.health)
        };
        let decision = decide(slot.image);
        // A copy of a rewritten Pod needs the Secrets of its original's candidates too.
        let earlier = recorded.map(decide);
        for candidate in earlier
            .iter()
            .chain([&decision])
            .flat_map(|decision| decision.candidates())
        {
            let secret = candidate
                .mirror
                .and_then(|mirror| mirror.pull_secret.as_deref());
            self.pull_secrets
                .extend(secret.filter(|secret| !self.pull_secrets.contains(secret)));
        }
        match decision.choice() {
            Ok((image, mirror)) => {
                let from = decision.from().unwrap_or_default();
                self.set_image(
                    slot,
                    image,
                    ChangeKind::Rewritten {
                        from,
                        to: &mirror.prefix.text,
                    },
                );
                self.record(slot, Some(slot.image));
            }
            Err(reason) => {
                self.outcome
                    .skips
                    .extend(recorded.is_none().then_some(reason));
                self.record(slot, recorded);
            }
        }
    }

    fn update(&mut self, new: &Slot<'p>, old: &Slot<'p>, stored: &Stored<'p, 'a>) {
        let (recorded, given) = (stored.records.original(old), self.given.original(new));
        let failed = self.given.failed(new);
        let is_failing = stored
            .waiting
            .get(new.name)
            .is_some_and(|waiting| waiting.fails_to_pull(old.image));
        let is_due =
            new.place.is_movable() && is_failing && failed.iter().any(|image| image == old.image);
        let sources =
            is_due.then(|| Sources::of(stored.pod, old, recorded, self.context, self.policy));
        let is_as_asked = |sources: &&Sources<'_>| {
            [old.image, sources.original].contains(&new.image)
                || recorded == Some(new.image)
                || sources.offers(new.image)
        };

        if let Some((sources, target)) = sources
            .iter()
            .filter(is_as_asked)
            .find_map(|o| Some((o, o.target(failed)?)))
        {
            // A mirror that the user or an earlier pass has picked stands, whatever the probes say now.
            let is_picked =
                ![old.image, sources.original].contains(&new.image) && sources.offers(new.image);
            let target = if is_picked { new.image } else { target };
            self.set_image(
                new,
                target,
                if target == old.image {
                    ChangeKind::Held
                } else {
                    ChangeKind::Moved
                },
            );
            self.record(
                new,
                if target == old.image {
                    recorded.or(given)
                } else {
                    Some(sources.original)
                },
            );
        } else if new.image == old.image {
            self.record(new, given.or(recorded));
        } else if recorded == Some(new.image) || self.is_candidate_of(new, old.image) {
            self.set_image(new, old.image, ChangeKind::Held);
            self.record(new, Some(new.image));
        } else {
            if new.place.is_movable() {
                // An entry that this very update changed is our own, from the first pass.
                self.rewrite(new, given.filter(|given| recorded != Some(given)));
            }
            return;
        }
        if !failed.is_empty() {
            self.records
                .failed
                .insert(new.key().into_owned(), failed.to_vec());
        }
    }

    /// Covers a record that did not fit, and an original that is spelled another way.
    fn is_candidate_of(&self, slot: &Slot<'_>, current: &str) -> bool {
        let decision = self.policy.rules.decide(
            slot.image,
            Context::plain(self.context.namespace),
            self.policy.health,
        );
        self.context.exemption != Some(Reason::PodSkipped)
            && decision
                .candidates()
                .iter()
                .any(|candidate| candidate.image == current)
    }

    fn record(&mut self, slot: &Slot<'p>, original: Option<&'p str>) {
        self.records
            .originals
            .extend(original.map(|original| (slot.key(), Cow::Borrowed(original))));
    }

    fn set_image(&mut self, slot: &Slot<'_>, image: &str, kind: ChangeKind<'a>) {
        if image != slot.image {
            self.outcome.response.patch.replace(&slot.pointer(), image);
            let container = slot.key().into_owned();
            self.outcome.changes.push(Change {
                container,
                before: slot.image.into(),
                after: image.into(),
                kind,
            });
        }
    }
}

fn report_only(outcome: &mut Outcome<'_>) {
    outcome.response.patch = Default::default();
    outcome
        .changes
        .retain(|change| matches!(change.kind, ChangeKind::Rewritten { .. }));
    let warnings = outcome
        .changes
        .iter()
        .take(MAX_AUDIT_WARNINGS)
        .map(|change| {
            format!(
                "mirrorhook would rewrite {} to {}",
                Printable(&change.before, 120),
                Printable(&change.after, 170)
            )
        });
    outcome.response.warnings.extend(warnings);
    if let Some(more @ 1..) = outcome.changes.len().checked_sub(MAX_AUDIT_WARNINGS) {
        outcome
            .response
            .warnings
            .push(format!("mirrorhook would rewrite {more} more"));
    }
}
