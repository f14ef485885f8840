//! What Events, logs and nodes add to a Pod's status.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::observed::{ObservedPod, Symptom};
use crate::cluster::api::ApiError;
use crate::cluster::list::whole;
use crate::cluster::{Api, Collection};
use crate::export::Runtime;
use crate::image::Reference;
use crate::pod::Metadata;

/// Each costs a request, for one object of a group.
pub const MAX_CLOSER_LOOKS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub reason: String,
    pub message: String,
    last_timestamp: Option<String>,
    involved_object: Involved,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Involved {
    namespace: String,
    uid: String,
}

/// Oldest first.
async fn events(
    api: &Api,
    namespace: Option<&str>,
    fields: String,
) -> Result<Vec<Event>, ApiError> {
    let collection = Collection::new("v1", "events", namespace).matching(fields);
    let mut events: Vec<Event> = api.list(&collection, whole).await?;
    events.sort_by(|a, b| (&a.last_timestamp, &a.reason).cmp(&(&b.last_timestamp, &b.reason)));
    Ok(events)
}

pub async fn events_of(api: &Api, object: &Metadata) -> Result<Vec<Event>, ApiError> {
    events(
        api,
        Some(&object.namespace),
        format!("involvedObject.uid={}", object.uid),
    )
    .await
}

/// The latest failure to make a sandbox, by the Pod's namespace and UID.
pub async fn sandbox_failures(
    api: &Api,
    namespace: Option<&str>,
) -> Result<HashMap<(String, String), String>, ApiError> {
    let events = events(api, namespace, "reason=FailedCreatePodSandBox".into()).await?;
    let entry = |event: Event| {
        (
            (event.involved_object.namespace, event.involved_object.uid),
            event.message,
        )
    };
    Ok(events.into_iter().map(entry).collect())
}

/// The sandbox image that a failure is about, if it is about one. It is empty when the runtime does not name it.
pub fn sandbox_image(message: &str) -> Option<&str> {
    // The words of containerd, of Docker, and of CRI-O.
    let is_about_the_image = message.contains("sandbox image")
        || message.contains("failed pulling image")
        || (message.contains("creating pod sandbox with name")
            && [
                "docker://",
                "reading manifest",
                "pinging container registry",
            ]
            .iter()
            .any(|words| message.contains(words)));
    if !is_about_the_image {
        return None;
    }
    let quoted = message.split('"').skip(1).step_by(2);
    let bare = message
        .split("docker://")
        .skip(1)
        .filter_map(|rest| rest.split(": ").next());
    let mut names = bare.chain(quoted).map(|name| name.trim_end_matches('\\'));
    Some(
        names
            .find(|name| Reference::parse(name).is_ok_and(|image| image.host.is_some()))
            .unwrap_or_default(),
    )
}

/// The last line of its log, or else its last Event.
pub async fn last_word(
    api: &Api,
    pod: &ObservedPod,
    symptom: &Symptom,
) -> Result<String, ApiError> {
    let Some(container) = &symptom.container else {
        let mut events = events_of(api, pod.metadata()).await?.into_iter();
        let last =
            events.rfind(|event| !["Scheduled", "FailedScheduling"].contains(&&*event.reason));
        return Ok(last.map(|event| event.message).unwrap_or_default());
    };
    if !symptom.has_run {
        return Ok(String::new());
    }
    let pods = Collection::core("pods", pod.namespace());
    let log = format!(
        "{}/{}/log?container={container}&tailLines=1&limitBytes=2000",
        pods.path(),
        pod.name()
    );
    let line = match api.get_text(&format!("{log}&previous=true")).await {
        Ok(line) if !line.starts_with("unable to retrieve") => line,
        _ => api.get_text(&log).await?,
    };
    Ok(line.trim().into())
}

pub async fn runtime(api: &Api, node: &str) -> Result<Option<Runtime>, ApiError> {
    let node: Option<Value> = api.get(&Collection::new("v1", "nodes", None), node).await?;
    let info = |key: &str| {
        node.as_ref()?
            .pointer("/status/nodeInfo")?
            .get(key)?
            .as_str()
    };
    let versions = info("containerRuntimeVersion").zip(info("kubeletVersion"));
    Ok(versions.and_then(|(runtime, kubelet)| Runtime::of_node(runtime, kubelet)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_sandbox_image_is_known_in_each_runtimes_words() {
        let pause = Some("r.test/pause:3.9");
        for (message, expected) in [
            (
                r#"failed to get sandbox image "r.test/pause:3.9": 403 Forbidden"#,
                pause,
            ),
            (
                r#"failed pulling image "r.test/pause:3.9": Error response from daemon: Forbidden"#,
                pause,
            ),
            (
                r#"creating pod sandbox with name "k8s_a_b_0": initializing source docker://r.test/pause:3.9: StatusCode: 403"#,
                pause,
            ),
            (
                r#"creating pod sandbox with name "k8s_a_b_0": layer not known"#,
                None,
            ),
            (
                r#"failed to setup network for sandbox "0a1b": no address left"#,
                None,
            ),
        ] {
            assert_eq!(sandbox_image(message), expected, "{message}");
        }
    }
}
