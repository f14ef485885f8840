//! Manifests, which are never re-encoded, and blobs, which are checked as they pass.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use ring::digest;
use serde::{Deserialize, Serialize};

use super::error::{Failure, Result};
use crate::image::is_digest;
use crate::text::{hex, quoted};

pub const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// Leaving one out gets a false 404, or one platform in place of all.
pub const MANIFEST_TYPES: [&str; 4] = [
    OCI_INDEX,
    OCI_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;

pub type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(flatten)]
    pub rest: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Manifest {
    pub bytes: Bytes,
    pub digest: String,
    pub media_type: String,
    /// Those of an index.
    pub children: Vec<Descriptor>,
    /// The config first, then the layers.
    pub blobs: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    schema_version: u32,
    media_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

impl Manifest {
    /// `reference` is the tag or digest that it was asked for by.
    pub fn parse(bytes: Bytes, reference: &str) -> Result<Self> {
        let mut hasher = Hasher::like(reference);
        hasher.0.update(&bytes);
        let digest = hasher.finish();
        if is_digest(reference) && digest != reference {
            return Err(Failure::lasting(format!(
                "the manifest {reference} is corrupt: its digest is {digest}"
            )));
        }
        let fields: Fields = serde_json::from_slice(&bytes)
            .map_err(|_| Failure::lasting("the answer is not an image manifest"))?;
        if fields.schema_version != 2 {
            return Err(Failure::lasting(
                "it has an obsolete schema 1 manifest, which cannot move under its digest",
            ));
        }
        let implied = if fields.manifests.is_some() {
            OCI_INDEX
        } else {
            OCI_MANIFEST
        };
        // Windows base layers stay on their own servers.
        let is_ours_to_copy = |layer: &Descriptor| {
            !["foreign", "nondistributable"]
                .iter()
                .any(|kind| layer.media_type.contains(kind))
                || !layer.rest.contains_key("urls")
        };
        let blobs: Vec<_> = fields
            .config
            .into_iter()
            .chain(fields.layers.into_iter().flatten().filter(is_ours_to_copy))
            .collect();
        let children = fields.manifests.unwrap_or_default();
        // Digests become URLs and file names.
        if let Some(bad) = children
            .iter()
            .chain(&blobs)
            .find(|descriptor| !is_digest(&descriptor.digest))
        {
            return Err(Failure::lasting(format!(
                "its manifest holds the invalid digest {}",
                quoted(&bad.digest)
            )));
        }
        Ok(Self {
            bytes,
            digest,
            media_type: fields.media_type.unwrap_or_else(|| implied.into()),
            children,
            blobs,
        })
    }

    pub fn descriptor(&self) -> Descriptor {
        let (media_type, digest) = (self.media_type.clone(), self.digest.clone());
        Descriptor {
            media_type,
            digest,
            size: self.bytes.len() as u64,
            ..Descriptor::default()
        }
    }
}

struct Hasher(digest::Context, &'static str);

impl Hasher {
    fn like(digest: &str) -> Self {
        let (algorithm, name) = match digest.split_once(':') {
            Some(("sha512", _)) => (&digest::SHA512, "sha512"),
            Some(("sha384", _)) => (&digest::SHA384, "sha384"),
            _ => (&digest::SHA256, "sha256"),
        };
        Self(digest::Context::new(algorithm), name)
    }

    fn finish(&self) -> String {
        format!("{}:{}", self.1, hex(self.0.clone().finish().as_ref()))
    }
}

/// Withholds the last chunk of a blob that is not what its descriptor says, so no receiver gets all of it.
pub fn verified(chunks: Chunks, blob: &Descriptor) -> Chunks {
    let start = (
        chunks,
        Hasher::like(&blob.digest),
        blob.size,
        blob.digest.clone(),
    );
    let step = async |(mut chunks, mut hasher, left, digest): (Chunks, Hasher, u64, String)| {
        let corrupt = |how: &str| {
            Err(Failure::lasting(format!(
                "the blob {digest} is corrupt: {how}"
            )))
        };
        let chunk = chunks.try_next().await?;
        let bytes = chunk.as_deref().unwrap_or_default();
        hasher.0.update(bytes);
        match left.checked_sub(bytes.len() as u64) {
            None => corrupt("it is too long"),
            Some(0) if hasher.finish() != digest => corrupt("its digest differs"),
            Some(1..) if chunk.is_none() => corrupt("it is too short"),
            Some(left) => Ok(chunk.map(|chunk| (chunk, (chunks, hasher, left, digest)))),
        }
    };
    stream::try_unfold(start, step).boxed()
}

/// A manifest, config or token, which must be small.
pub async fn collect(mut chunks: Chunks) -> Result<Bytes> {
    let mut whole = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        whole.extend_from_slice(&chunk);
        if whole.len() > MAX_DOCUMENT_BYTES {
            return Err(Failure::lasting(format!(
                "a document is over the limit of {} MiB",
                MAX_DOCUMENT_BYTES >> 20
            )));
        }
    }
    Ok(whole.into())
}
