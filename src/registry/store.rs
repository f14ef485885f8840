//! One image's place, in a registry or in a saved folder.

use super::client::{Client, Repository};
use super::content::{self, Chunks, Descriptor, Manifest};
use super::error::{Failure, Result};
use super::folder::Folder;
use crate::image::Reference;

#[derive(Clone, Copy)]
pub enum Store<'a> {
    Registry(&'a Client),
    Folder(&'a Folder),
}

#[derive(Clone)]
pub struct Place<'a> {
    pub store: Store<'a>,
    pub name: &'a str,
    pub repository: Repository,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Place<'a> {
    pub fn new(store: Store<'a>, name: &'a str) -> Result<Self> {
        let reference =
            Reference::parse(name).map_err(|fault| Failure::lasting(fault.to_string()))?;
        let repository = Repository {
            registry: reference.registry().into(),
            path: reference.repository().into(),
        };
        Ok(Self {
            store,
            name,
            repository,
            tag: reference.tag,
            digest: reference.digest,
        })
    }

    /// What a node would ask for.
    pub fn reference(&self) -> &'a str {
        self.digest.or(self.tag).unwrap_or("latest")
    }

    /// The digest that a tag, or digest, of this repository leads to.
    pub async fn resolve(&self, reference: &str) -> Result<Option<String>> {
        match self.store {
            Store::Registry(client) => client.digest(&self.repository, reference).await,
            Store::Folder(folder) => Ok(folder.digest(self.name)),
        }
    }

    pub async fn manifest(&self, reference: &str) -> Result<Option<Manifest>> {
        match self.store {
            Store::Registry(client) => client.manifest(&self.repository, reference).await,
            Store::Folder(folder) => {
                let Some(chunks) = folder.blob(reference).await? else {
                    return Ok(None);
                };
                Manifest::parse(content::collect(chunks).await?, reference).map(Some)
            }
        }
    }

    pub async fn has_blob(&self, blob: &Descriptor) -> Result<bool> {
        match self.store {
            Store::Registry(client) => client.has_blob(&self.repository, &blob.digest).await,
            Store::Folder(folder) => folder.has_blob(blob).await,
        }
    }

    pub async fn blob(&self, blob: &Descriptor) -> Result<Chunks> {
        let chunks = match self.store {
            Store::Registry(client) => client.blob(&self.repository, &blob.digest).await?,
            Store::Folder(folder) => {
                let missing =
                    || Failure::lasting(format!("the folder lacks the blob {}", blob.digest));
                folder.blob(&blob.digest).await?.ok_or_else(missing)?
            }
        };
        Ok(content::verified(chunks, blob))
    }

    pub async fn put_manifest(&self, reference: &str, manifest: &Manifest) -> Result<()> {
        match self.store {
            Store::Registry(client) => {
                client
                    .put_manifest(&self.repository, reference, manifest)
                    .await
            }
            Store::Folder(folder) => folder.put_manifest(manifest),
        }
    }
}
