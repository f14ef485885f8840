//! Where a container that cannot pull goes next. Admission makes the move; the healer and `doctor` foresee it.

use crate::image::Reference;
use crate::pod::{Pod, Policy, Slot, Str};
use crate::rules::{Candidate, Context, Decision, Health, Reason, Rules};

/// Whether `original` names the same program as `current`. A Pod that was copied and edited carries the
/// record of another.
pub fn record_fits(original: &str, current: &str, rules: &Rules, namespace: &str) -> bool {
    if original == current {
        return true;
    }
    let (Ok(written), Ok(running)) = (Reference::parse(original), Reference::parse(current)) else {
        return false;
    };
    if written.version != running.version {
        return false;
    }
    // Its rule may have changed since, but most rules keep the whole path.
    let (path, name) = (written.repository(), running.name());
    let flattened = path.replace('/', "__");
    let keeps_path = name.ends_with(&format!("/{path}"))
        || name.ends_with(&format!("/{flattened}"))
        || name.ends_with(&format!(
            "{}__{flattened}",
            written.registry().replacen(':', "-", 1)
        ));

    let decision = rules.decide(original, Context::plain(namespace), &Health::default());
    let mut candidates = decision.candidates().iter();
    if candidates
        .clone()
        .any(|candidate| candidate.image == current)
    {
        return true;
    }
    // Under one of its present mirrors, a longer path is another image: M/quay.io/tools/db is not quay.io/db.
    let is_under = |prefix: &str| {
        let rest = current
            .strip_prefix(prefix)
            .and_then(|rest| rest.strip_prefix('/'));
        rest.is_some_and(|rest| {
            prefix.ends_with(&*written.registry()) && !rest.starts_with(&flattened)
        })
    };
    keeps_path
        && !candidates.any(|candidate| {
            candidate
                .mirror
                .is_some_and(|mirror| is_under(&mirror.prefix.text))
        })
}

/// The images that one container of an existing Pod may move between.
pub struct Sources<'a> {
    pub original: &'a str,
    /// The `from` of its rule.
    pub from: Option<&'a str>,
    /// Best first. Empty when the rules offer nothing that this Pod can use.
    pub candidates: Vec<Candidate<'a>>,
    /// Why the rules offer nothing.
    pub reason: Option<Reason>,
    /// A pull Secret whose absence from the Pod rules out a candidate.
    pub lacking_secret: Option<&'a str>,
}

impl<'a> Sources<'a> {
    pub fn of<S: Str>(
        pod: &Pod<S>,
        slot: &Slot<'a>,
        recorded: Option<&'a str>,
        context: Context<'_>,
        policy: Policy<'a>,
    ) -> Self {
        let decide = |image| {
            policy
                .rules
                .decide(image, slot.context(context), policy.health)
        };
        let recorded = recorded
            .filter(|original| record_fits(original, slot.image, policy.rules, context.namespace));
        let mut original = recorded.unwrap_or(slot.image);
        let mut decision = decide(original);
        // A new rule may cover the old mirror.
        if decision.from().is_none() && original != slot.image {
            let onward = decide(slot.image);
            if onward.from().is_some() {
                original = slot.image;
                decision = onward;
            }
        }

        let mut sources = Self {
            original,
            from: decision.from(),
            candidates: Vec::new(),
            reason: None,
            lacking_secret: None,
        };
        match decision {
            Decision::Route(route) => sources.candidates = route.candidates,
            Decision::Leave(reason) => {
                sources.reason = Some(reason);
                // Its rule is gone, so a new Pod would get the original.
                let may_return = matches!(reason, Reason::Kept | Reason::AlreadyMirrored)
                    || (reason == Reason::NoRule && context.may_fall_back);
                if may_return && original != slot.image {
                    sources.candidates.push(Candidate {
                        image: original.into(),
                        mirror: None,
                        position: 0,
                        is_down: false,
                    });
                }
            }
        }
        sources.candidates.retain(|candidate| {
            let needed = candidate
                .mirror
                .and_then(|mirror| mirror.pull_secret.as_deref());
            let lacking = needed.filter(|needed| !pod.pull_secrets().any(|name| name == *needed));
            sources.lacking_secret = sources.lacking_secret.or(lacking);
            lacking.is_none()
        });
        sources
    }

    pub fn untried(&self, failed: &[String]) -> Option<&str> {
        self.candidates
            .iter()
            .find(|candidate| !failed.contains(&candidate.image))
            .map(|candidate| &*candidate.image)
    }

    /// The best candidate not yet tried, or else the first one written, where the container parks.
    pub fn target(&self, failed: &[String]) -> Option<&str> {
        let first_written = || {
            self.candidates
                .iter()
                .min_by_key(|candidate| candidate.position)
        };
        self.untried(failed)
            .or_else(|| first_written().map(|candidate| &*candidate.image))
    }

    pub fn offers(&self, image: &str) -> bool {
        self.candidates
            .iter()
            .any(|candidate| candidate.image == image)
    }
}
