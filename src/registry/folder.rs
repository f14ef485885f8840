//! Saved images: a standard OCI image layout, whose entries are named by their full references.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::content::{self, Chunks, Descriptor, Manifest, OCI_INDEX, OCI_MANIFEST};
use super::error::{Failure, Result};
use crate::image::is_digest;

const NAME: &str = "org.opencontainers.image.ref.name";
/// So that rules with `namespaces` apply inside the gap as they would have outside.
const NAMESPACES: &str = "mirrorhook.io/namespaces";
/// On an entry that only exists for other tools: the digest of the image that it shows.
const SHOWS: &str = "mirrorhook.io/shows";
const LAYOUT_FILE: &str = "oci-layout";
const LAYOUT_VERSION: &str = "1.0.0";
const PARTIAL: &str = ".partial";
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Deserialize, Serialize)]
struct Index {
    manifests: Vec<Descriptor>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

pub struct Folder {
    root: PathBuf,
    index: RefCell<Index>,
    /// Held while saving.
    _lock: Option<File>,
}

impl Folder {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let read = |name: &str| {
            fs::read(root.join(name))
                .with_context(|| format!("{} holds no saved images: {name}", root.display()))
        };
        let layout: serde_json::Value =
            serde_json::from_slice(&read(LAYOUT_FILE)?).unwrap_or_default();
        let is_known = layout
            .get("imageLayoutVersion")
            .is_some_and(|version| version == LAYOUT_VERSION);
        ensure!(
            is_known,
            "{} is not an OCI image layout of version {LAYOUT_VERSION}",
            root.display()
        );
        let index = serde_json::from_slice(&read("index.json")?)
            .with_context(|| format!("{}/index.json is corrupt", root.display()))?;
        Ok(Self {
            root: root.into(),
            index: RefCell::new(index),
            _lock: None,
        })
    }

    /// Adds to what is there, and refuses a folder that holds anything else.
    pub fn create(root: &Path) -> anyhow::Result<Self> {
        let prepare = || {
            fs::create_dir_all(root)?;
            let lock = File::open(root)?;
            if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
                bail!("another run is saving there");
            }
            let names: Vec<_> = fs::read_dir(root)?
                .map(|entry| Ok(entry?.file_name()))
                .collect::<io::Result<_>>()?;
            let (partial, others): (Vec<_>, Vec<_>) = names
                .into_iter()
                .partition(|name| name.to_string_lossy().ends_with(PARTIAL));
            if root.join(LAYOUT_FILE).exists() {
                partial
                    .iter()
                    .try_for_each(|name| fs::remove_file(root.join(name)))?;
            } else {
                ensure!(
                    others.iter().all(|name| name == "lost+found"),
                    "it holds other files; name a new or empty folder"
                );
                replace(
                    root,
                    &root.join(LAYOUT_FILE),
                    format!(r#"{{"imageLayoutVersion":"{LAYOUT_VERSION}"}}"#).as_bytes(),
                )?;
            }
            if !root.join("index.json").exists() {
                replace(root, &root.join("index.json"), &index_of(&[]))?;
            }
            Ok(lock)
        };
        let lock = prepare().with_context(|| format!("cannot save to {}", root.display()))?;
        Ok(Self {
            _lock: Some(lock),
            ..Self::open(root)?
        })
    }

    /// Each saved image, with the namespaces that it was seen in.
    pub fn contents(&self) -> Vec<(String, Vec<String>)> {
        let entry = |descriptor: &Descriptor| {
            let name = descriptor
                .annotations
                .get(NAME)
                .unwrap_or(&descriptor.digest)
                .clone();
            (name, namespaces_of(descriptor).collect())
        };
        self.index.borrow().manifests.iter().map(entry).collect()
    }

    pub fn digest(&self, name: &str) -> Option<String> {
        let index = self.index.borrow();
        let is_named = |descriptor: &&Descriptor| {
            let saved = descriptor
                .annotations
                .get(NAME)
                .and_then(|saved| crate::image::Reference::parse(saved).ok());
            saved.is_some_and(|saved| saved.host.is_some() && saved.in_full() == name)
        };
        let descriptor = index.manifests.iter().find(is_named)?;
        Some(
            descriptor
                .annotations
                .get(SHOWS)
                .unwrap_or(&descriptor.digest)
                .clone(),
        )
        .filter(|digest| is_digest(digest))
    }

    fn failure(&self, error: io::Error) -> Failure {
        Failure::lasting(format!("{}: {error}", self.root.display()))
    }

    fn path(&self, digest: &str) -> PathBuf {
        self.root.join("blobs").join(digest.replace(':', "/"))
    }

    pub async fn blob(&self, digest: &str) -> Result<Option<Chunks>> {
        let file = match tokio::fs::File::open(self.path(digest)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|error| self.failure(error))?,
        };
        let unreadable = |error| Failure::lasting(format!("cannot read a saved blob: {error}"));
        Ok(Some(
            ReaderStream::with_capacity(file, CHUNK_BYTES)
                .map_err(unreadable)
                .boxed(),
        ))
    }

    /// Reads all of it, so that saving again repairs a damaged folder.
    pub async fn has_blob(&self, blob: &Descriptor) -> Result<bool> {
        let Some(chunks) = self.blob(&blob.digest).await? else {
            return Ok(false);
        };
        Ok(content::verified(chunks, blob)
            .try_for_each(async |_| Ok(()))
            .await
            .is_ok())
    }

    /// A blob has its name only once it is whole and on the disk.
    pub async fn put_blob(&self, digest: &str, mut chunks: Chunks) -> Result<()> {
        let (partial, path) = (
            self.root.join(digest.replace(':', "-") + PARTIAL),
            self.path(digest),
        );
        let failure = |error| self.failure(error);
        let write = async {
            let file = tokio::fs::File::create(&partial).await.map_err(failure)?;
            let mut file = tokio::io::BufWriter::with_capacity(CHUNK_BYTES, file);
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk).await.map_err(failure)?;
            }
            file.flush()
                .await
                .and(file.get_ref().sync_data().await)
                .map_err(failure)?;
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::rename(&partial, &path))
                .map_err(failure)
        };
        write.await.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    /// Small, and written without yielding, since two images may share one.
    pub fn put_manifest(&self, manifest: &Manifest) -> Result<()> {
        let path = self.path(&manifest.digest);
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            replace(&self.root, &path, &manifest.bytes)
        };
        write().map_err(|error| self.failure(error))
    }

    pub fn name(
        &self,
        name: &str,
        manifest: &Manifest,
        namespaces: &BTreeSet<String>,
    ) -> Result<()> {
        let mut descriptor = manifest.descriptor();
        // Older tools pass over entries with Docker's media types, and converting would change the digest.
        if ![OCI_INDEX, OCI_MANIFEST].contains(&&*manifest.media_type) {
            let view = Manifest::parse(
                index_of(&[&manifest.children[..], &[descriptor]].concat()).into(),
                "",
            )?;
            self.put_manifest(&view)?;
            descriptor = view.descriptor();
            descriptor
                .annotations
                .insert(SHOWS.into(), manifest.digest.clone());
        }
        let mut index = self.index.borrow_mut();
        let mut namespaces = namespaces.clone();
        let replaced = index.manifests.extract_if(.., |earlier| {
            earlier
                .annotations
                .get(NAME)
                .is_some_and(|saved| saved == name)
        });
        replaced.for_each(|earlier| namespaces.extend(namespaces_of(&earlier)));
        descriptor.annotations.extend([
            (NAME.into(), name.into()),
            (NAMESPACES.into(), Vec::from_iter(namespaces).join(",")),
        ]);
        index.manifests.push(descriptor);
        index
            .manifests
            .sort_by(|a, b| a.annotations.get(NAME).cmp(&b.annotations.get(NAME)));
        let write = || {
            replace(
                &self.root,
                &self.root.join("index.json"),
                &serde_json::to_vec_pretty(&*index)?,
            )
        };
        write().map_err(|error| self.failure(error))
    }
}

fn namespaces_of(descriptor: &Descriptor) -> impl Iterator<Item = String> {
    descriptor
        .annotations
        .get(NAMESPACES)
        .into_iter()
        .flat_map(|list| list.split_terminator(','))
        .map(String::from)
}

fn index_of(manifests: &[Descriptor]) -> Vec<u8> {
    serde_json::json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests})
        .to_string()
        .into()
}

/// A reader sees the old file or the new, never half of one.
fn replace(root: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = root.join(PARTIAL);
    let mut file = File::create(&partial)?;
    file.write_all(bytes).and_then(|()| file.sync_data())?;
    fs::rename(partial, path)
}
