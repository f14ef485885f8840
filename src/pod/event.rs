//! What we tell an object's owner, as a Kubernetes Event.

use super::Metadata;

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

impl Subject {
    pub fn pod(pod: &Metadata) -> Self {
        Self {
            kind: "Pod",
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        }
    }
}
