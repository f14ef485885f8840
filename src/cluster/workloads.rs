//! The Pods that a cluster runs or will run, and the platforms it runs them on.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::ApiError;
use super::list::whole;
use super::{Api, Collection};
use crate::manifest::WORKLOADS;
use crate::pod::{Metadata, Pod};

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

/// Live Pods and workload templates, each with its namespace.
pub async fn pods_and_templates(
    api: &Api,
    namespace: Option<&str>,
    mut visit: impl FnMut(&str, &Pod),
) -> Result<(), ApiError> {
    // No controller makes Pods from a PodTemplate.
    for workload in WORKLOADS
        .iter()
        .filter(|workload| workload.kind != "PodTemplate")
    {
        let collection = match workload.kind {
            "Pod" => Collection::live_pods(namespace),
            kind => Collection::new(
                workload.api_version,
                &format!("{}s", kind.to_lowercase()),
                namespace,
            ),
        };
        let template = move |json: &str| {
            let Object { metadata } = whole(json)?;
            // Their owners hold the current template; theirs may be long gone from its registry.
            let is_history = metadata
                .owner_references
                .iter()
                .any(|owner| matches!(&*owner.kind, "Deployment" | "CronJob"));
            let inner = workload.template.iter().try_fold(json, |json, key| {
                serde_json::from_str::<std::collections::HashMap<&str, &RawValue>>(json)
                    .ok()?
                    .get(key)
                    .map(|raw| raw.get())
            });
            let pod: Pod = whole(inner.filter(|_| !is_history)?)?;
            Some((
                metadata.namespace,
                Pod {
                    status: None,
                    ..pod
                },
            ))
        };
        api.list(&collection, template)
            .await?
            .iter()
            .for_each(|(namespace, pod)| visit(namespace, pod));
    }
    Ok(())
}

/// Those of the Linux nodes.
pub async fn architectures(api: &Api) -> Result<BTreeSet<String>, ApiError> {
    let architecture = |json: &str| {
        let node: serde_json::Value = whole(json)?;
        let info = node
            .pointer("/status/nodeInfo")
            .filter(|info| info.get("operatingSystem").is_none_or(|os| os != "windows"))?;
        info.get("architecture")?
            .as_str()
            .filter(|name| !name.is_empty())
            .map(String::from)
    };
    Ok(api
        .list(&Collection::new("v1", "nodes", None), architecture)
        .await?
        .into_iter()
        .collect())
}
