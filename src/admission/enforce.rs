//! The verdict in `enforce` namespaces.

use super::review::PodChange;
use crate::pod::{Mode, Policy, Slot};
use crate::rules::{Context, Health, Reason, Rules};
use crate::text::{printable, quoted};

const MAX_NAMED: usize = 5;

pub fn denial(change: &PodChange<'_, '_>, is_from_node: bool, rules: &Rules) -> Option<String> {
    // Anyone can write the annotation of a mirror Pod, but only a node can be one's author.
    if is_from_node && change.old.is_none() && change.new.is_static() {
        return None;
    }
    let stored = change
        .old
        .map(|old| old.images_by_name())
        .unwrap_or_default();
    let is_new = |slot: &Slot<'_>| stored.get(&(slot.place, slot.name)) != Some(&slot.image);
    let mut refused = change
        .new
        .slots()
        .filter(is_new)
        .filter(|slot| !rules.permits(slot.image, change.namespace));

    let policy = Policy {
        rules,
        health: &Health::default(),
        mode: Mode::Enforce,
    };
    let context = change.new.context(change.namespace, policy);
    let mut lines: Vec<String> = refused
        .by_ref()
        .take(MAX_NAMED)
        .map(|slot| explain(&slot, context, policy))
        .collect();
    if lines.is_empty() {
        return None;
    }
    let more = refused.count();
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    Some(format!(
        "namespace {} only admits images from its mirrors: {}",
        printable(change.namespace),
        lines.join("; ")
    ))
}

fn explain(slot: &Slot<'_>, context: Context<'_>, policy: Policy<'_>) -> String {
    let decide = |context| policy.rules.decide(slot.image, context, policy.health);
    let advice = match (
        decide(Context {
            exemption: None,
            ..context
        })
        .choice(),
        slot.context(context).exemption,
    ) {
        (Ok((image, _)), Some(reason)) => format!(
            "was not rewritten because {}: write {image}",
            reason.explanation()
        ),
        (Ok((image, _)), None) => format!("was not rewritten: write {image}, or try again"),
        (Err(Reason::NoRule), _) => {
            "matches no rule: use a mirrored image, or add a `to` or `keep` rule for it".into()
        }
        (Err(reason), _) => format!(
            "cannot be mirrored because {}: correct it, or add a rule",
            reason.explanation()
        ),
    };
    format!(
        "image {} of {} {advice}",
        quoted(slot.image),
        printable(&slot.key())
    )
}
