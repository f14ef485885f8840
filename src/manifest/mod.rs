//! Finds the Pods and Pod templates in manifests, and changes their images in place.

pub mod inventory;
mod rewrite;
pub mod tree;

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::pod::{Place, Pod, Slot};
use crate::text::quoted;
pub use rewrite::rewrite;
use tree::Node;

const MAX_NOTES: usize = 20;

/// A built-in kind that makes Pods.
pub struct Workload {
    pub kind: &'static str,
    pub api_version: &'static str,
    /// From the object to what holds the Pod's `metadata` and `spec`.
    pub template: &'static [&'static str],
}

const TEMPLATE: &[&str] = &["spec", "template"];
const JOB_TEMPLATE: &[&str] = &["spec", "jobTemplate", "spec", "template"];
pub const WORKLOADS: [Workload; 9] = [
    Workload {
        kind: "Pod",
        api_version: "v1",
        template: &[],
    },
    Workload {
        kind: "PodTemplate",
        api_version: "v1",
        template: &["template"],
    },
    Workload {
        kind: "ReplicationController",
        api_version: "v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "Deployment",
        api_version: "apps/v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "ReplicaSet",
        api_version: "apps/v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "DaemonSet",
        api_version: "apps/v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "StatefulSet",
        api_version: "apps/v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "Job",
        api_version: "batch/v1",
        template: TEMPLATE,
    },
    Workload {
        kind: "CronJob",
        api_version: "batch/v1",
        template: JOB_TEMPLATE,
    },
];

/// What the user should hear besides the result, each thing once.
#[derive(Default)]
pub struct Notes(BTreeSet<String>);

impl Notes {
    fn add(&mut self, note: String) {
        if self.0.len() < MAX_NOTES {
            self.0.insert(note);
        }
    }

    pub fn about(&self, file: &str) -> impl Iterator<Item = String> {
        self.0.iter().map(move |note| format!("{file}: {note}"))
    }
}

/// A Pod as admission would see it, and where it was written.
struct Template<'d> {
    namespace: Option<&'d str>,
    pod: Pod,
    lists: [(Place, Vec<Node<'d>>); 4],
}

impl<'d> Template<'d> {
    fn read(object: Node<'d>, template: Node<'d>) -> anyhow::Result<Self> {
        let lists = [
            Place::Container,
            Place::InitContainer,
            Place::EphemeralContainer,
            Place::Volume,
        ]
        .map(|place| {
            (
                place,
                template
                    .at(&["spec", place.list_key()])
                    .into_iter()
                    .flat_map(Node::items)
                    .collect::<Vec<_>>(),
            )
        });
        let strings = |key: &str| -> Value {
            let entries = template
                .at(&["metadata", key])
                .map(Node::entries)
                .unwrap_or_default();
            entries
                .into_iter()
                .map(|(key, value)| (key, value.text().unwrap_or_default()))
                .collect()
        };
        let item = |place: Place, node: &Node<'_>| {
            let name = node.text_at(&["name"]).unwrap_or_default();
            let text = |path: &[&str]| node.text_at(path).map(String::from);
            match place {
                Place::Volume => {
                    json!({"name": name, "image": {"reference": text(&["image", "reference"]), "pullPolicy": text(&["image", "pullPolicy"])}})
                }
                _ => {
                    json!({"name": name, "image": text(&["image"]), "imagePullPolicy": text(&["imagePullPolicy"])})
                }
            }
        };
        let mut spec: serde_json::Map<String, Value> = lists
            .iter()
            .map(|(place, nodes)| {
                (
                    place.list_key().into(),
                    nodes.iter().map(|node| item(*place, node)).collect(),
                )
            })
            .collect();
        let secrets = template
            .at(&["spec", "imagePullSecrets"])
            .into_iter()
            .flat_map(Node::items);
        spec.insert(
            "imagePullSecrets".into(),
            secrets
                .filter_map(|node| Some(json!({"name": node.text_at(&["name"])?})))
                .collect(),
        );
        let pod = json!({"metadata": {"labels": strings("labels"), "annotations": strings("annotations")}, "spec": spec});
        let pod = serde_json::from_value::<Pod>(pod)
            .ok()
            .filter(|pod| !pod.is_cut());
        let pod = pod.with_context(|| {
            format!(
                "line {}: a list in this Pod has more than 10000 items",
                template.line()
            )
        })?;
        Ok(Self {
            namespace: object
                .text_at(&["metadata", "namespace"])
                .filter(|name| !name.is_empty()),
            pod,
            lists,
        })
    }

    fn image_node(&self, slot: &Slot<'_>) -> Option<Node<'d>> {
        let item = self
            .lists
            .iter()
            .find(|(place, _)| *place == slot.place)?
            .1
            .get(slot.index)?;
        item.at(if slot.place == Place::Volume {
            &["image", "reference"]
        } else {
            &["image"]
        })
    }
}

fn templates<'d>(root: Node<'d>, notes: &mut Notes) -> anyhow::Result<Vec<Template<'d>>> {
    let is_objects =
        root.is_map() || root.is_null() || (root.is_list() && root.items().all(Node::is_map));
    ensure!(
        is_objects,
        "line {}: this is not a Kubernetes object",
        root.line()
    );
    let mut found = Vec::new();
    let mut pending = vec![(root, "")];
    while let Some((object, implied_kind)) = pending.pop() {
        pending.extend(object.items().map(|item| (item, implied_kind)));
        let kind = object.text_at(&["kind"]).unwrap_or(implied_kind);
        // A custom resource may share a name with a built-in kind, but its group has a dot.
        let is_built_in = object
            .text_at(&["apiVersion"])
            .is_none_or(|version| !version.contains('.'));
        if let Some(item_kind) = kind.strip_suffix("List").filter(|_| is_built_in) {
            pending.extend(object.get("items").map(|items| (items, item_kind)));
        }
        let has_containers = |path: &&[&str]| {
            object
                .at(path)
                .and_then(|pod| pod.at(&["spec", "containers"]))
                .is_some()
        };
        match WORKLOADS
            .iter()
            .find(|workload| is_built_in && workload.kind == kind)
        {
            Some(known) => found.extend(
                object
                    .at(known.template)
                    .map(|pod| Template::read(object, pod))
                    .transpose()?,
            ),
            None if [&[], TEMPLATE, JOB_TEMPLATE].iter().any(has_containers) => {
                notes.add(format!(
                    "the kind {} is not a built-in one, so its containers are passed over",
                    quoted(kind)
                ));
            }
            None => {}
        }
    }
    found.reverse();
    Ok(found)
}
