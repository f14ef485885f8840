//! Copies many images. One that fails does not stop the rest.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, stream};
use indicatif::MultiProgress;

pub use super::copy::Blobs;
use super::copy::Copier;
use crate::registry::error::{Failure, Result};
use crate::registry::store::{Place, Store};

/// One image to one place.
pub struct Task<'a> {
    pub image: &'a str,
    pub destination: &'a str,
    pub namespaces: &'a BTreeSet<String>,
}

#[derive(Debug)]
pub enum Outcome {
    Copied,
    Present,
    /// What `--check` finds wanting.
    Lacking(String),
    Failed(String),
}

struct Resolved<'a> {
    task: &'a Task<'a>,
    from: Place<'a>,
    to: Place<'a>,
    digest: String,
    is_there: bool,
    /// Set when the image is copied by digest but cannot have its tag.
    complaint: Option<String>,
}

pub async fn sync(
    tasks: &[Task<'_>],
    (source, destination): (Store<'_>, Store<'_>),
    (parallel, bars): (usize, MultiProgress),
    mut report: impl FnMut(&Task<'_>, Outcome),
) -> Blobs {
    let mut resolved = Vec::new();
    let mut lookups = stream::iter(tasks)
        .map(async |task| (task, resolve(task, source, destination).await))
        .buffered(parallel);
    while let Some((task, result)) = lookups.next().await {
        match result {
            Ok(found) => resolved.push(found),
            Err(failure) => report(task, Outcome::Failed(failure.message)),
        }
    }
    if matches!(destination, Store::Registry(_)) {
        resolved = settle_tags(resolved, &mut report);
    }

    let copier = Copier::new(parallel, bars);
    // What is there already goes first, so that the rest can mount its blobs.
    let (there, new): (Vec<_>, Vec<_>) = resolved.into_iter().partition(|found| found.is_there);
    for wave in [there, new] {
        let copy = async |found: Resolved<'_>| match copier
            .image(&found.from, &found.to, &found.digest, found.task.namespaces)
            .await
        {
            Ok(has_changed) => found.complaint.map_or(
                if has_changed {
                    Outcome::Copied
                } else {
                    Outcome::Present
                },
                Outcome::Failed,
            ),
            Err(failure) => Outcome::Failed(failure.message),
        };
        let mut copies = stream::iter(wave)
            .map(async |found| (found.task, copy(found).await))
            .buffer_unordered(parallel);
        while let Some((task, outcome)) = copies.next().await {
            report(task, outcome);
        }
    }
    copier.blobs.get()
}

async fn resolve<'a>(
    task: &'a Task<'a>,
    source: Store<'a>,
    destination: Store<'a>,
) -> Result<Resolved<'a>> {
    let (from, to) = (
        Place::new(source, task.image)?,
        Place::new(destination, task.destination)?,
    );
    let digest = from
        .resolve(from.reference())
        .await?
        .ok_or_else(|| match source {
            Store::Registry(_) => {
                Failure::lasting(format!("not found in {}", from.repository.registry))
            }
            Store::Folder(_) => Failure::lasting("not found in the folder"),
        })?;
    if from.digest.is_some_and(|pinned| pinned != digest) {
        return Err(Failure::lasting(format!(
            "the folder holds {digest} under that name"
        )));
    }
    let is_there = to.resolve(&digest).await?.is_some();
    Ok(Resolved {
        task,
        from,
        to,
        digest,
        is_there,
        complaint: None,
    })
}

/// A tag can lead to one image only. An image that is pinned by digest runs without it, and gives way.
fn settle_tags<'a>(
    resolved: Vec<Resolved<'a>>,
    report: &mut impl FnMut(&Task<'_>, Outcome),
) -> Vec<Resolved<'a>> {
    let mut claims: HashMap<_, Vec<(&str, String, bool)>> = HashMap::new();
    for found in resolved.iter().filter(|found| found.to.tag.is_some()) {
        let claim = (
            found.task.image,
            found.digest.clone(),
            found.to.digest.is_some(),
        );
        claims
            .entry((found.to.repository.clone(), found.to.tag))
            .or_default()
            .push(claim);
    }
    let settle = |mut found: Resolved<'a>| {
        let claims = claims
            .get(&(found.to.repository.clone(), found.to.tag))
            .into_iter()
            .flatten();
        let rival = claims
            .filter(|(_, digest, _)| *digest != found.digest)
            .min_by_key(|(.., is_pinned)| *is_pinned);
        let Some((rival, _, is_rival_pinned)) = rival else {
            return Some(found);
        };
        let clash = format!("{rival} is a different image with the same destination");
        let is_same_source = Place::new(found.from.store, rival)
            .is_ok_and(|rival| rival.repository == found.from.repository);
        match (found.to.digest, is_rival_pinned) {
            (None, true) => {}
            (None, false) => {
                report(
                    found.task,
                    Outcome::Failed(format!("{clash}; give their rules separate `to`s")),
                );
                return None;
            }
            (Some(_), _) => {
                found.to.tag = None;
                found.complaint = (*is_rival_pinned || !is_same_source)
                    .then(|| format!("copied by digest only, without its tag: {clash}"));
            }
        }
        Some(found)
    };
    resolved.into_iter().filter_map(settle).collect()
}
