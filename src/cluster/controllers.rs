//! The built-in controllers that make Pods, and whether they have all that they want.

use serde::Deserialize;
use serde_json::Value;

use super::api::ApiError;
use super::list::whole;
use super::{Api, Collection};
use crate::pod::{Metadata, Pod};

const KINDS: [(&str, &str); 6] = [
    ("apps/v1", "deployment"),
    ("apps/v1", "replicaset"),
    ("apps/v1", "statefulset"),
    ("apps/v1", "daemonset"),
    ("batch/v1", "job"),
    ("batch/v1", "cronjob"),
];

pub struct Controller {
    /// In lower case.
    pub kind: &'static str,
    pub metadata: Metadata,
    pub template: Pod,
    /// Whether it should be creating a Pod now. A Deployment or CronJob leaves that to others.
    pub lacks_pods: bool,
    /// A ReplicaSet states this. For other kinds it is only in their Events.
    pub refusal: Option<String>,
}

impl Controller {
    fn read(kind: &'static str, json: &str) -> Option<Self> {
        let object: Value = whole(json)?;
        let number = |pointer| object.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let condition = |name: &str| {
            let all = object.pointer("/status/conditions")?.as_array()?;
            all.iter().find(|condition| {
                condition.get("type").is_some_and(|found| found == name)
                    && condition
                        .get("status")
                        .is_some_and(|status| status == "True")
            })
        };
        let lacks_pods = match kind {
            "replicaset" | "statefulset" => number("/status/replicas") < number("/spec/replicas"),
            "daemonset" => {
                number("/status/currentNumberScheduled") < number("/status/desiredNumberScheduled")
            }
            "job" => {
                let is_idle = ["Complete", "Failed", "Suspended"]
                    .map(condition)
                    .iter()
                    .any(Option::is_some);
                !is_idle && number("/status/active") < number("/spec/parallelism")
            }
            _ => false,
        };
        let template = object
            .pointer("/spec/template")
            .or(object.pointer("/spec/jobTemplate/spec/template"))?;
        Some(Self {
            kind,
            metadata: Metadata::deserialize(object.get("metadata")?).ok()?,
            template: whole(&template.to_string())?,
            lacks_pods,
            refusal: condition("ReplicaFailure")
                .and_then(|condition| Some(condition.get("message")?.as_str()?.into())),
        })
    }

    /// The Deployment or CronJob that holds the current template.
    pub fn parent(&self) -> Option<String> {
        let mut owners = self.metadata.owner_references.iter();
        let parent = owners.find(|owner| matches!(&*owner.kind, "Deployment" | "CronJob"))?;
        Some(format!("{}/{}", parent.kind.to_lowercase(), parent.name))
    }

    /// Whether Pods will still be made from its template, and no parent has a newer one.
    pub fn has_current_template(&self) -> bool {
        self.parent().is_none() && (self.kind != "job" || self.lacks_pods)
    }

    /// `deployment/web`, as kubectl takes it.
    pub fn workload(&self) -> String {
        self.parent()
            .unwrap_or_else(|| format!("{}/{}", self.kind, self.metadata.name))
    }
}

pub async fn list(
    api: &Api,
    namespace: Option<&str>,
    is_wanted: fn(&Controller) -> bool,
) -> Result<Vec<Controller>, ApiError> {
    let mut controllers = Vec::new();
    for (api_version, kind) in KINDS {
        let collection = Collection::new(api_version, &format!("{kind}s"), namespace);
        let pick = move |json: &str| Controller::read(kind, json).filter(is_wanted);
        controllers.extend(api.list(&collection, pick).await?);
    }
    Ok(controllers)
}
