//! Whether a mirror has an image, for every platform that needs it.

use futures_util::{StreamExt, stream};

use super::{Outcome, Status, Task};
use crate::registry::content::{self, Descriptor, Manifest};
use crate::registry::error::Result;
use crate::registry::store::{Place, Store};
use crate::registry::{Access, Cause, Client, Failure, Platform};

const MAX_DEPTH: usize = 3;

/// Reports the tasks in their order.
pub async fn all(
    tasks: &[Task],
    client: &Client,
    platforms: &[Platform],
    parallel: usize,
    mut report: impl FnMut(Outcome),
) {
    let mut checks = stream::iter(tasks)
        .map(async |task| one(task, client, platforms).await)
        .buffered(parallel);
    while let Some(outcome) = checks.next().await {
        report(outcome);
    }
}

async fn one(task: &Task, client: &Client, platforms: &[Platform]) -> Outcome {
    let status = inspect(task, client, platforms).await;
    let status = status.unwrap_or_else(Status::Failed);
    if task.is_only_mentioned && !matches!(status, Status::Present) {
        let failure = match client.has_image(&task.image).await {
            Ok(true) => return Outcome::of_task(task, status),
            Ok(false) => Failure::new(Cause::Missing, "not found"),
            Err(failure) => failure,
        };
        return Outcome::of_unavailable(task, failure);
    }
    Outcome::of_task(task, status)
}

async fn inspect(task: &Task, client: &Client, platforms: &[Platform]) -> Result<Status> {
    let place = Place::new(Store::Registry(client), &task.destination, Access::READ)?;
    let Some(manifest) = place.manifest(place.name.reference()).await? else {
        return Ok(Status::Missing("not on the mirror".into()));
    };
    let mut lacking = Vec::new();
    for platform in platforms {
        if !offers(&place, &manifest, platform, MAX_DEPTH).await? {
            lacking.push(platform.to_string());
        }
    }
    if lacking.is_empty() {
        return Ok(Status::Present);
    }
    Ok(Status::Missing(format!("no {}", lacking.join(" or "))))
}

/// An image of one architecture pulls anywhere and then fails to start, so its config is read too.
async fn offers(
    place: &Place<'_>,
    manifest: &Manifest,
    wanted: &Platform,
    depth: usize,
) -> Result<bool> {
    if let Some(config) = manifest.blobs.first() {
        let own = platform_in(place, config).await?;
        // Data for an image volume names no architecture.
        return Ok(own.architecture.is_empty() || own.serves(wanted));
    }
    let Some(depth) = depth.checked_sub(1) else {
        return Err(Failure::invalid("its indexes are nested too deeply"));
    };
    for child in &manifest.children {
        if child
            .platform
            .as_ref()
            .is_some_and(|own| !own.serves(wanted))
        {
            continue;
        }
        let Some(found) = place.manifest(&child.digest).await? else {
            continue;
        };
        if child.platform.is_some() || Box::pin(offers(place, &found, wanted, depth)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn platform_in(place: &Place<'_>, config: &Descriptor) -> Result<Platform> {
    let config = content::collect(place.blob(config).await?).await?;
    Ok(serde_json::from_slice(&config).unwrap_or_default())
}

/// An image for one platform. Its config names its layers, however they are compressed.
#[derive(PartialEq, Eq)]
pub(super) struct Build {
    pub platform: Platform,
    config: String,
}

/// The builds that a place has of an image or an index.
pub(super) async fn builds(place: &Place<'_>, digest: &str) -> Result<Vec<Build>> {
    let mut builds = Vec::new();
    let mut pending = vec![digest.to_owned()];
    for _ in 0..MAX_DEPTH {
        for digest in std::mem::take(&mut pending) {
            let Some(manifest) = place.manifest(&digest).await? else {
                continue;
            };
            if let Some(config) = manifest.blobs.first()
                && place.has_blob(config).await?
            {
                builds.push(Build {
                    platform: platform_in(place, config).await?,
                    config: config.digest.clone(),
                });
            }
            let images = manifest.children.into_iter();
            let images = images.filter(|child| !child.is_attestation());
            pending.extend(images.map(|child| child.digest));
        }
    }
    Ok(builds)
}
