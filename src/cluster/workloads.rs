//! The Pods that a cluster runs or will run, the images that its objects mention, and the platforms it runs them on.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::api::ApiError;
use super::list::whole;
use super::{Api, Collection};
use crate::manifest::mentions::{self, Mentioned, is_never_read};
use crate::manifest::{WORKLOADS, Workload};
use crate::pod::{Metadata, Pod};
use crate::text::printable;

/// Among the resources to search, it stands for none besides the workloads.
const NO_RESOURCES: &str = "none";

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
    /// The preferred one comes first.
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupVersion {
    group_version: String,
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Vec<String>,
}

/// The kinds that Pods come from. No controller makes Pods from a PodTemplate.
fn workloads(namespace: Option<&str>) -> impl Iterator<Item = (&'static Workload, Collection)> {
    let in_use = WORKLOADS
        .iter()
        .filter(|workload| workload.kind != "PodTemplate");
    in_use.map(move |workload| {
        let collection = match workload.kind {
            "Pod" => Collection::live_pods(namespace),
            kind => Collection::new(
                workload.api_version,
                &format!("{}s", kind.to_lowercase()),
                namespace,
            ),
        };
        (workload, collection)
    })
}

/// `None` for a ReplicaSet or Job whose owner holds the current template. Its own may be long gone from its registry.
fn current_metadata(json: &str) -> Option<Metadata> {
    let Object { metadata } = whole(json)?;
    let is_history = metadata
        .owner_references
        .iter()
        .any(|owner| matches!(&*owner.kind, "Deployment" | "CronJob"));
    (!is_history).then_some(metadata)
}

/// Live Pods and workload templates, each with its namespace. A template has the kind and name of its workload.
pub async fn pods_and_templates(
    api: &Api,
    namespace: Option<&str>,
    mut visit: impl FnMut(&str, &Pod),
) -> Result<(), ApiError> {
    for (workload, collection) in workloads(namespace) {
        for (namespace, pod) in api
            .list(&collection, move |json| template(workload, json))
            .await?
        {
            visit(&namespace, &pod);
        }
    }
    Ok(())
}

fn template(workload: &Workload, mut json: &str) -> Option<(String, Pod)> {
    let metadata = current_metadata(json)?;
    for key in workload.template {
        let fields: HashMap<&str, &RawValue> = serde_json::from_str(json).ok()?;
        json = fields.get(key)?.get();
    }
    let mut pod: Pod = whole(json)?;
    pod.status = None;
    pod.kind = workload.kind.into();
    pod.metadata.get_or_insert_default().name = metadata.name;
    Some((metadata.namespace, pod))
}

/// The mentions in Pods and workloads, and in the resources that `only` names as kubectl would: `configmaps`,
/// `plans.upgrade.cattle.io`. If it is empty, those are ConfigMaps and all custom resources. A resource that cannot be
/// read is a note.
pub async fn mentions(
    api: &Api,
    namespace: Option<&str>,
    only: &[String],
) -> Result<Mentioned, ApiError> {
    let mut search = Search {
        api,
        namespace,
        only,
        seen: BTreeSet::from([NO_RESOURCES.into()]),
        mentioned: Mentioned::default(),
    };
    for (workload, collection) in workloads(namespace) {
        let pick = move |json: &str| {
            current_metadata(json).map(|_| mentions::in_json(json, workload.kind))
        };
        search.mentioned.extend(api.list(&collection, pick).await?);
    }
    if search.wants("configmaps") {
        let collection = Collection::new("v1", "configmaps", namespace);
        search.read("configmaps", &collection, "ConfigMap").await;
    }
    if only.is_empty() || only.iter().any(|name| name.contains('.')) {
        search.read_custom_resources().await;
    }
    for name in only {
        if !search.seen.contains(name) {
            let why = "it is neither configmaps nor a custom resource of this cluster that may be searched";
            search.note(name, why);
        }
    }
    Ok(search.mentioned)
}

struct Search<'a> {
    api: &'a Api,
    namespace: Option<&'a str>,
    only: &'a [String],
    /// A resource may be served in several versions.
    seen: BTreeSet<String>,
    mentioned: Mentioned,
}

impl Search<'_> {
    fn wants(&mut self, resource: &str) -> bool {
        let is_named = self.only.is_empty() || self.only.iter().any(|name| name == resource);
        is_named && self.seen.insert(resource.into())
    }

    fn wants_group(&self, group: &str) -> bool {
        if self.only.is_empty() {
            return group.contains('.') && !group.ends_with(".k8s.io");
        }
        let mut groups = self.only.iter().filter_map(|name| name.split_once('.'));
        groups.any(|(_, named)| named == group)
    }

    fn note(&mut self, what: &str, why: &str) {
        let note = format!("{} cannot be searched for mentions: {why}", printable(what));
        self.mentioned.notes.push(note);
    }

    async fn discover<T: DeserializeOwned>(&mut self, what: &str, path: &str) -> Option<T> {
        let why = match self.api.get_text(path).await.map(|json| whole(&json)) {
            Ok(Some(answer)) => return Some(answer),
            Ok(None) => "the API server's answer is not a list of resources".into(),
            Err(error) => error.to_string(),
        };
        self.note(what, &why);
        None
    }

    async fn read_custom_resources(&mut self) {
        let Some(Groups { groups }) = self.discover("custom resources", "/apis").await else {
            return;
        };
        for group in groups {
            if !self.wants_group(&group.name) {
                continue;
            }
            for version in &group.versions {
                self.read_group_version(&group.name, &version.group_version)
                    .await;
            }
        }
    }

    async fn read_group_version(&mut self, group: &str, api_version: &str) {
        let Some(Resources { resources }) = self
            .discover(api_version, &format!("/apis/{api_version}"))
            .await
        else {
            return;
        };
        for resource in resources {
            let name = format!("{}.{group}", resource.name);
            let can_be_listed =
                resource.verbs.iter().any(|verb| verb == "list") && !resource.name.contains('/');
            if !can_be_listed || is_never_read(&resource.kind, group) || !self.wants(&name) {
                continue;
            }
            if resource.namespaced || self.namespace.is_none() {
                let collection = Collection::new(api_version, &resource.name, self.namespace);
                self.read(&name, &collection, "").await;
            }
        }
    }

    /// The items of a list of custom resources name their own kind.
    async fn read(&mut self, name: &str, collection: &Collection, kind: &'static str) {
        let pick = move |json: &str| Some(mentions::in_json(json, kind));
        match self.api.list(collection, pick).await {
            Ok(found) => self.mentioned.extend(found),
            Err(error) => self.note(name, &error.to_string()),
        }
    }
}

/// The CPU architectures of the nodes that do not run Windows.
pub async fn architectures(api: &Api) -> Result<BTreeSet<String>, ApiError> {
    let architecture = |json: &str| {
        let node: serde_json::Value = whole(json)?;
        let info = node.pointer("/status/nodeInfo")?;
        let name = info.get("architecture")?.as_str()?;
        let is_windows = info
            .get("operatingSystem")
            .is_some_and(|os| os == "windows");
        (!is_windows && !name.is_empty()).then(|| name.to_owned())
    };
    let names = api
        .list(&Collection::new("v1", "nodes", None), architecture)
        .await?;
    Ok(names.into_iter().collect())
}
