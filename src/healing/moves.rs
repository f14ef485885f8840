//! What admission needs to see before it moves a container.

use std::collections::HashSet;

use crate::pod::pull_failure::Cause;
use crate::pod::{Pod, Slot, Str, Waiting};

/// A Pod with more failing containers has them moved in turns.
pub const MAX_AT_ONCE: usize = 100;

/// The value of the annotation that asks for moves.
pub fn request<'a>(version: &'a str, containers: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<&str> = [version].into_iter().chain(containers).collect();
    words.join(" ")
}

/// The healer judged that a move is safe for one version of the Pod. A request that the webhook missed
/// stays on the Pod, and must not take effect with some later update, in the middle of a pull.
pub fn requested<'p, S: Str>(new: &'p Pod<S>, stored: &Pod<S>) -> HashSet<&'p str> {
    let request = new
        .annotations()
        .and_then(|annotations| annotations.move_request.as_deref());
    let mut words = request.unwrap_or_default().split_ascii_whitespace();
    let version = stored
        .metadata
        .as_ref()
        .map(|metadata| &*metadata.resource_version);
    if words.next() != version {
        return HashSet::new();
    }
    words.take(MAX_AT_ONCE).collect()
}

/// Whether the stored status shows this very image failing, in a way that another source could mend.
pub fn is_due<S: Str>(slot: &Slot<'_>, waiting: &Waiting<S>, failed: &[String]) -> bool {
    slot.place.is_movable()
        && failed.iter().any(|image| image == slot.image)
        && waiting.fails_to_pull(slot.image)
        && Cause::of_message(&waiting.message) != Cause::DiskFull
}
