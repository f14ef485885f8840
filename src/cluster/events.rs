//! Kubernetes Events, written once however many replicas have the same news.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tracing::warn;

use super::{Api, Collection, NAME};
use crate::text::{Printable, fingerprint};

#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: &'static str,
    pub is_warning: bool,
    /// Events of one subject with the same reason and topic are one Event.
    pub topic: String,
    pub message: String,
}

impl Api {
    /// Whether the Event now exists.
    pub(super) async fn publish(&self, subject: &Subject, event: &Event) -> bool {
        let Subject {
            kind,
            namespace,
            name,
            uid,
        } = subject;
        let stem: String = name.chars().take(200).collect();
        let unique = fingerprint(&format!("{uid} {} {}", event.reason, event.topic));
        let now = format!("{:.0}", Timestamp::now());
        let object = json!({
            "metadata": {"name": format!("{}.{unique}", stem.trim_end_matches(['.', '-']))},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": uid},
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": Printable(&event.message, 1000).to_string(),
            "source": {"component": NAME},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        });
        let error = self
            .create(&Collection::core("events", namespace), &object, false)
            .await
            .err();
        let error = error.filter(|error| !error.is_conflict());
        error
            .inspect(|error| warn!(namespace, name, %error, "cannot write an Event"))
            .is_none()
    }
}
