//! Copies one image: blobs, then the manifests that need them, and the tag last.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::{Mutex, Semaphore};

use crate::registry::client::Repository;
use crate::registry::content::{Chunks, Descriptor, Manifest};
use crate::registry::error::{Failure, Result, retrying};
use crate::registry::store::{Place, Store};

/// Indexes may hold indexes, but not without end.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Blobs {
    pub copied: usize,
    pub mounted: usize,
    pub present: usize,
    pub bytes: u64,
}

/// The repositories of one store that are known to hold one blob.
type Holders = Rc<Mutex<Vec<Repository>>>;

pub struct Copier {
    transfers: Semaphore,
    /// By registry and digest. The lock makes a second image wait and mount, not send the blob again.
    holders: RefCell<HashMap<(String, String), Holders>>,
    pub blobs: Cell<Blobs>,
    bars: MultiProgress,
}

impl Copier {
    pub fn new(parallel: usize, bars: MultiProgress) -> Self {
        Self {
            transfers: Semaphore::new(parallel),
            holders: RefCell::default(),
            blobs: Cell::default(),
            bars,
        }
    }

    fn count(&self, change: impl FnOnce(&mut Blobs)) {
        let mut blobs = self.blobs.get();
        change(&mut blobs);
        self.blobs.set(blobs);
    }

    /// Whether anything had to be written.
    pub(super) async fn image(
        &self,
        from: &Place<'_>,
        to: &Place<'_>,
        digest: &str,
        namespaces: &BTreeSet<String>,
    ) -> Result<bool> {
        let (manifest, mut has_changed, is_stored) =
            self.contents(from, to, digest, MAX_DEPTH).await?;
        let reference = to.tag.unwrap_or(digest);
        let is_named = is_stored && to.resolve(reference).await?.as_deref() == Some(digest);
        if !is_named {
            to.put_manifest(reference, &manifest).await?;
            has_changed = true;
        }
        if let Store::Folder(folder) = to.store {
            folder.name(to.name, &manifest, namespaces)?;
        }
        Ok(has_changed)
    }

    /// Brings over all that a manifest refers to. Also says whether that took a write, and whether
    /// the manifest itself is there.
    async fn contents(
        &self,
        from: &Place<'_>,
        to: &Place<'_>,
        digest: &str,
        depth: usize,
    ) -> Result<(Manifest, bool, bool)> {
        let depth = depth
            .checked_sub(1)
            .ok_or_else(|| Failure::lasting("its indexes are nested too deeply"))?;
        // Reading it from the destination spares the source's rate limit. A damaged one is written again.
        let stored = to.manifest(digest).await.ok().flatten();
        let is_stored = stored.is_some();
        let manifest = match stored {
            Some(manifest) => manifest,
            None => from.manifest(digest).await?.ok_or_else(|| {
                Failure::lasting(format!("the source lacks the manifest {digest}"))
            })?,
        };
        let mut has_changed = false;
        for child in &manifest.children {
            let (child, has_written, is_stored) =
                Box::pin(self.contents(from, to, &child.digest, depth)).await?;
            if !is_stored {
                to.put_manifest(&child.digest, &child).await?;
            }
            has_changed |= has_written || !is_stored;
        }
        for has_written in
            join_all(manifest.blobs.iter().map(|blob| self.blob(from, to, blob))).await
        {
            has_changed |= has_written?;
        }
        Ok((manifest, has_changed, is_stored))
    }

    async fn blob(&self, from: &Place<'_>, to: &Place<'_>, blob: &Descriptor) -> Result<bool> {
        let is_folder = matches!(to.store, Store::Folder(_));
        let registry = if is_folder {
            String::new()
        } else {
            to.repository.registry.clone()
        };
        let holders = self
            .holders
            .borrow_mut()
            .entry((registry, blob.digest.clone()))
            .or_default()
            .clone();
        let mut holders = holders.lock().await;
        if holders
            .iter()
            .any(|holder| is_folder || *holder == to.repository)
        {
            return Ok(false);
        }
        let _turn = self.transfers.acquire().await;
        let is_present = to.has_blob(blob).await?;
        if is_present {
            self.count(|blobs| blobs.present += 1);
        } else {
            let is_neighbour = matches!(from.store, Store::Registry(_))
                && from.repository.registry == to.repository.registry;
            let holder = holders.first().or(is_neighbour.then_some(&from.repository));
            if retrying(async || self.transfer(from, to, blob, holder).await).await? {
                self.count(|blobs| {
                    (blobs.copied, blobs.bytes) = (blobs.copied + 1, blobs.bytes + blob.size)
                });
            } else {
                self.count(|blobs| blobs.mounted += 1);
            }
        }
        holders.push(to.repository.clone());
        Ok(!is_present)
    }

    /// False when a mount made it needless.
    async fn transfer(
        &self,
        from: &Place<'_>,
        to: &Place<'_>,
        blob: &Descriptor,
        holder: Option<&Repository>,
    ) -> Result<bool> {
        let read = async || {
            from.blob(blob)
                .await
                .map(|chunks| self.with_bar(chunks, from, blob))
        };
        match to.store {
            Store::Folder(folder) => folder.put_blob(&blob.digest, read().await?).await?,
            Store::Registry(client) => {
                let Some(upload) = client
                    .begin_upload(&to.repository, &blob.digest, holder)
                    .await?
                else {
                    return Ok(false);
                };
                client
                    .upload(&to.repository, upload, blob, read().await?)
                    .await?;
            }
        }
        Ok(true)
    }

    fn with_bar(&self, chunks: Chunks, from: &Place<'_>, blob: &Descriptor) -> Chunks {
        let style =
            ProgressStyle::with_template("{bar:24} {bytes:>11} / {total_bytes:<11} {wide_msg}");
        let bar = ProgressBar::new(blob.size)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let bar = self.bars.add(
            bar.with_message(from.name.to_owned())
                .with_finish(ProgressFinish::AndClear),
        );
        Box::pin(chunks.inspect_ok(move |chunk| bar.inc(chunk.len() as u64)))
    }
}
