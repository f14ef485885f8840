//! Our two Pod annotations. Users can write them, so nothing in them is taken on trust.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::wire::StringMap;
use super::{Pod, Slot, Str};
use crate::image::same_version;

pub const ORIGINAL_IMAGES: &str = "mirrorhook.io/original-images";
pub const FAILED_IMAGES: &str = "mirrorhook.io/failed-images";
const STATIC_POD: &str = "kubernetes.io/config.mirror";
/// The API server refuses a Pod whose annotation keys and values add up to more.
pub const MAX_BYTES: usize = 256 << 10;

/// What we need to know of a Pod's annotations.
#[derive(Clone, Debug, Default)]
pub struct Annotations<S> {
    pub original_images: Option<S>,
    pub failed_images: Option<S>,
    pub marks_static_pod: bool,
    /// Of all but our two.
    pub other_bytes: usize,
    pub count: usize,
}

impl<S: Str> StringMap<S> for Annotations<S> {
    fn take(&mut self, key: S, value: S) {
        self.count += 1;
        self.marks_static_pod |= &*key == STATIC_POD;
        match &*key {
            ORIGINAL_IMAGES => self.original_images = Some(value),
            FAILED_IMAGES => self.failed_images = Some(value),
            _ => self.other_bytes += key.len() + value.len(),
        }
    }
}

/// The well-formed entries of both annotations, by [`Slot::key`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records<'a> {
    pub originals: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    pub failed: BTreeMap<String, Vec<String>>,
}

impl Records<'_> {
    pub fn read<S: Str>(pod: &Pod<S>) -> Self {
        pod.annotations()
            .map_or_else(Self::default, |annotations| Self {
                originals: entries(annotations.original_images.as_deref()),
                failed: entries(annotations.failed_images.as_deref()),
            })
    }

    /// The image as it was written, unless the entry is stale.
    pub fn original(&self, slot: &Slot<'_>) -> Option<&str> {
        self.originals
            .get(&*slot.key())
            .map(|original| &**original)
            .filter(|original| same_version(original, slot.image))
    }

    pub fn failed(&self, slot: &Slot<'_>) -> &[String] {
        self.failed.get(&*slot.key()).map_or(&[], Vec::as_slice)
    }
}

/// One bad entry does not cost the others.
fn entries<K: From<String> + Ord, V: DeserializeOwned>(annotation: Option<&str>) -> BTreeMap<K, V> {
    let Some(text) = annotation.filter(|text| text.len() <= MAX_BYTES) else {
        return BTreeMap::new();
    };
    let raw: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    raw.into_iter()
        .filter_map(|(key, value)| Some((key.into(), serde_json::from_str(value.get()).ok()?)))
        .collect()
}
