//! The patch operations beside images, each shaped so that it cannot fail on the Pod at hand.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::Response;
use crate::pod::annotations::{Annotations, FAILED_IMAGES, MAX_BYTES, ORIGINAL_IMAGES, Records};
use crate::pod::{Pod, Str};

pub fn append_pull_secrets<S: Str>(pod: &Pod<S>, needed: &[&str], response: &mut Response<'_>) {
    let lacking = needed
        .iter()
        .filter(|needed| !pod.pull_secrets().any(|name| name == **needed));
    let entries: Vec<serde_json::Value> = lacking.map(|name| json!({"name": name})).collect();
    if pod.pull_secrets().next().is_some() {
        entries
            .iter()
            .for_each(|entry| response.patch.add("/spec/imagePullSecrets/-", entry));
    } else if !entries.is_empty() {
        response.patch.add("/spec/imagePullSecrets", &entries);
    }
}

/// Brings our annotations from `given` to `wanted`, as far as they fit.
pub fn write_records<S: Str>(
    pod: &Pod<S>,
    given: &Records<'_>,
    wanted: &Records<'_>,
    response: &mut Response<'_>,
) {
    let none = Annotations::default();
    let present = pod.annotations().unwrap_or(&none);
    let (had_originals, had_failed) = (
        present.original_images.as_deref(),
        present.failed_images.as_deref(),
    );
    let failed = text_of(&wanted.failed, &given.failed, had_failed);
    let mut originals = text_of(&wanted.originals, &given.originals, had_originals);

    let size = |key: &str, value: &Option<String>| {
        value.as_ref().map_or(0, |value| key.len() + value.len())
    };
    let total =
        present.other_bytes + size(FAILED_IMAGES, &failed) + size(ORIGINAL_IMAGES, &originals);
    if total > MAX_BYTES && originals.take().is_some() {
        response.warnings.push(format!(
            "mirrorhook found no room for the annotation {ORIGINAL_IMAGES}"
        ));
    }

    if present.count == 0 {
        let Some(originals) = originals else { return };
        let annotations = BTreeMap::from([(ORIGINAL_IMAGES, originals)]);
        return match pod.metadata {
            Some(_) => response.patch.add("/metadata/annotations", &annotations),
            None => response
                .patch
                .add("/metadata", &json!({"annotations": annotations})),
        };
    }
    for (pointer, had, wanted) in [
        (
            "/metadata/annotations/mirrorhook.io~1original-images",
            had_originals,
            originals,
        ),
        (
            "/metadata/annotations/mirrorhook.io~1failed-images",
            had_failed,
            failed,
        ),
    ] {
        match wanted {
            wanted if wanted.as_deref() == had => {}
            Some(value) => response.patch.add(pointer, &value),
            None => response.patch.remove(pointer),
        }
    }
}

/// Entries that have not changed keep their spelling, so that they cause no patch.
fn text_of<K: Serialize + Eq, V: Serialize + Eq>(
    wanted: &BTreeMap<K, V>,
    given: &BTreeMap<K, V>,
    text: Option<&str>,
) -> Option<String> {
    match text {
        _ if wanted.is_empty() => None,
        Some(text) if wanted == given => Some(text.to_owned()),
        _ => serde_json::to_string(wanted).ok(),
    }
}
