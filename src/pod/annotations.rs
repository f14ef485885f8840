//! Our Pod annotations. Users can write them, so nothing in them is taken on trust.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::wire::StringMap;
use super::{Pod, Slot, Str};
use crate::image::same_version;

pub const ORIGINAL_IMAGES: &str = "mirrorhook.io/original-images";
pub const FAILED_IMAGES: &str = "mirrorhook.io/failed-images";
/// The Pod's resource version, and then the containers that the healer asks to move in that very version.
pub const MOVE_REQUEST: &str = "mirrorhook.io/move";
/// Any change to an annotation makes the kubelet refresh the Pod's status.
pub const NUDGE: &str = "mirrorhook.io/nudge";
/// The exported policy's rules hash, and then the records that it wrote, unless it wrote them all.
pub const POLICY_MARK: &str = "mirrorhook.io/policy";
const STATIC_POD: &str = "kubernetes.io/config.mirror";
/// The API server refuses a Pod whose annotation keys and values add up to more.
pub const MAX_BYTES: usize = 256 << 10;
/// Far past any image that could be pulled, and any list of candidates. A longer entry is not ours.
const MAX_IMAGE_BYTES: usize = 1024;
const MAX_FAILED: usize = 64;

/// What we need to know of a Pod's annotations.
#[derive(Clone, Debug, Default)]
pub struct Annotations<S> {
    pub original_images: Option<S>,
    pub failed_images: Option<S>,
    pub move_request: Option<S>,
    pub nudge: Option<S>,
    pub policy_mark: Option<S>,
    pub marks_static_pod: bool,
    /// Of all but the originals and the failures.
    pub other_bytes: usize,
    pub count: usize,
}

impl<S: Str> StringMap<S> for Annotations<S> {
    fn take(&mut self, key: S, value: S) {
        self.count += 1;
        if !matches!(&*key, ORIGINAL_IMAGES | FAILED_IMAGES) {
            self.other_bytes += key.len() + value.len();
        }
        match &*key {
            ORIGINAL_IMAGES => self.original_images = Some(value),
            FAILED_IMAGES => self.failed_images = Some(value),
            MOVE_REQUEST => self.move_request = Some(value),
            NUDGE => self.nudge = Some(value),
            POLICY_MARK => self.policy_mark = Some(value),
            STATIC_POD => self.marks_static_pod = true,
            _ => {}
        }
    }
}

impl<S> Annotations<S> {
    pub fn shows_healing(&self) -> bool {
        self.failed_images.is_some() || self.move_request.is_some() || self.nudge.is_some()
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
        let Some(annotations) = pod.annotations() else {
            return Self::default();
        };
        let mut records = Self {
            originals: entries(annotations.original_images.as_deref()),
            failed: entries(annotations.failed_images.as_deref()),
        };
        records
            .originals
            .retain(|_, image| image.len() <= MAX_IMAGE_BYTES);
        records
            .failed
            .retain(|_, images| images.len() <= MAX_FAILED);
        records
    }

    /// The image as it was written, unless it has another tag or digest. Before it is pulled or copied in
    /// the current one's place, `healing::record_fits` must agree.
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
