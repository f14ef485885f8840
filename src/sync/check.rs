//! Whether a mirror has an image, for every platform that needs it.

use std::fmt;
use std::str::FromStr;

use futures_util::{StreamExt, stream};

use super::run::{Outcome, Task};
use crate::registry::Client;
pub use crate::registry::content::Platform;
use crate::registry::content::{self, Manifest};
use crate::registry::error::{Failure, Result, retrying};
use crate::registry::store::{Place, Store};

impl FromStr for Platform {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (os, architecture, variant) = match text.split('/').collect::<Vec<_>>()[..] {
            [architecture] => ("linux", architecture, None),
            [os, architecture] => (os, architecture, None),
            [os, architecture, variant] => (os, architecture, Some(variant.into())),
            _ => ("", "", None),
        };
        let architecture = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let platform = Self {
            os: os.into(),
            architecture: architecture.into(),
            variant,
        };
        (!os.is_empty() && !architecture.is_empty())
            .then_some(platform)
            .ok_or("expected ARCH or OS/ARCH[/VARIANT]")
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant
            .as_ref()
            .map_or(Ok(()), |variant| write!(f, "/{variant}"))
    }
}

impl Platform {
    fn serves(&self, wanted: &Self) -> bool {
        let has_variant =
            self.variant.is_none() || wanted.variant.is_none() || self.variant == wanted.variant;
        self.os == wanted.os && self.architecture == wanted.architecture && has_variant
    }
}

pub async fn check(
    tasks: &[Task<'_>],
    client: &Client,
    platforms: &[Platform],
    parallel: usize,
    mut report: impl FnMut(&Task<'_>, Outcome),
) {
    let inspect = async |task: &Task<'_>| {
        let place = Place::new(Store::Registry(client), task.destination)?;
        let Some(manifest) = place.manifest(place.reference()).await? else {
            return Ok(Outcome::Lacking("not on the mirror".into()));
        };
        let mut lacking = Vec::new();
        for platform in platforms {
            lacking.extend(
                (!offers(&place, &manifest, platform, 3).await?).then(|| platform.to_string()),
            );
        }
        Result::Ok(if lacking.is_empty() {
            Outcome::Present
        } else {
            Outcome::Lacking(format!("no {}", lacking.join(" or ")))
        })
    };
    let mut checks = stream::iter(tasks)
        .map(async |task| (task, inspect(task).await))
        .buffered(parallel);
    while let Some((task, outcome)) = checks.next().await {
        report(
            task,
            outcome.unwrap_or_else(|failure| Outcome::Failed(failure.message)),
        );
    }
}

/// An image of one architecture pulls anywhere and then fails to start, so its config is read too.
async fn offers(
    place: &Place<'_>,
    manifest: &Manifest,
    wanted: &Platform,
    depth: usize,
) -> Result<bool> {
    if let Some(config) = manifest.blobs.first() {
        let config = retrying(async || content::collect(place.blob(config).await?).await).await?;
        let own: Platform = serde_json::from_slice(&config).unwrap_or_default();
        // Data for an image volume names no architecture.
        return Ok(own.architecture.is_empty() || own.serves(wanted));
    }
    let depth = depth
        .checked_sub(1)
        .ok_or_else(|| Failure::lasting("its indexes are nested too deeply"))?;
    for child in manifest
        .children
        .iter()
        .filter(|child| child.platform.as_ref().is_none_or(|own| own.serves(wanted)))
    {
        let Some(found) = place.manifest(&child.digest).await? else {
            continue;
        };
        if child.platform.is_some() || Box::pin(offers(place, &found, wanted, depth)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
