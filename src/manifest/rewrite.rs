//! Changes the images in a text, and no other byte.

use std::collections::BTreeMap;

use anyhow::bail;

use super::Notes;
use super::tree::{Node, for_each_document};
use crate::pod::Policy;
use crate::rules::Reason;
use crate::text::quoted;

pub struct Rewritten {
    pub text: String,
    pub notes: Notes,
}

/// What each place that names an image should say, by its first byte.
type Wanted<'d> = BTreeMap<usize, (Node<'d>, String)>;

pub fn rewrite(
    source: &str,
    default_namespace: &str,
    policy: Policy<'_>,
) -> anyhow::Result<Rewritten> {
    let mut result = Rewritten {
        text: String::with_capacity(source.len()),
        notes: Notes::default(),
    };
    let mut copied = 0;
    for_each_document(source, |root| {
        let wanted = wanted_images(root, default_namespace, policy, &mut result.notes)?;
        let after_edit = |node: Node<'_>| {
            wanted
                .get(&node.resolved().bytes().start)
                .map(|(_, image)| &**image)
        };
        if let Some(alias) = root.aliases().find(|alias| {
            !wanted.contains_key(&alias.bytes().start)
                && after_edit(*alias).is_some_and(|image| Some(image) != alias.text())
        }) {
            bail!(
                "line {}: this alias would change along with an image; write its value out",
                alias.line()
            );
        }
        for (node, image) in wanted.values() {
            let is_alias = node.resolved().bytes() != node.bytes();
            let says_now = after_edit(*node)
                .filter(|_| is_alias)
                .or(node.text())
                .unwrap_or_default();
            if says_now != image {
                result
                    .text
                    .push_str(source.get(copied..node.bytes().start).unwrap_or_default());
                let token = source
                    .get(node.bytes())
                    .filter(|_| !is_alias)
                    .unwrap_or_default();
                match token
                    .rsplit_once(says_now)
                    .filter(|_| !(node.is_plain() && image.starts_with('[')))
                {
                    Some((before, after)) => result.text.extend([before, image, after]),
                    None => result.text.extend(["\"", image, "\""]),
                }
                copied = node.bytes().end;
            }
        }
        Ok(())
    })?;
    result
        .text
        .push_str(source.get(copied..).unwrap_or_default());
    Ok(result)
}

fn wanted_images<'d>(
    root: Node<'d>,
    namespace: &str,
    policy: Policy<'_>,
    notes: &mut Notes,
) -> anyhow::Result<Wanted<'d>> {
    let mut wanted = Wanted::new();
    for template in super::templates(root, notes)? {
        let context = template
            .pod
            .context(template.namespace.unwrap_or(namespace), policy);
        for slot in template.pod.slots() {
            let Some(node) = template.image_node(&slot) else {
                continue;
            };
            let decision = policy
                .rules
                .decide(slot.image, slot.context(context), policy.health);
            let image = match decision.choice() {
                Ok((image, mirror)) => {
                    if let Some(secret) = mirror
                        .pull_secret
                        .as_deref()
                        .filter(|name| !template.pod.pull_secrets().any(|own| own == *name))
                    {
                        notes.add(format!(
                            "Pods that pull from {} need imagePullSecrets: {secret}",
                            mirror.prefix.registry
                        ));
                    }
                    image
                }
                Err(reason) => {
                    if reason.is_fault() || reason == Reason::Paused {
                        notes.add(format!(
                            "{} is unchanged because {}",
                            quoted(slot.image),
                            reason.explanation()
                        ));
                    }
                    slot.image
                }
            };
            if wanted
                .insert(node.bytes().start, (node, image.into()))
                .is_some_and(|(_, other)| other != image)
            {
                bail!(
                    "line {}: Pods that need different images share this one through an alias",
                    node.line()
                );
            }
        }
    }
    Ok(wanted)
}
