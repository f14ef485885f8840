//! Evicts Pods that only a successor can help. All that it judges by is read afresh from the cluster.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hyper::Request;
use prometheus::IntCounter;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::PACE;
use crate::cluster::api::ApiError;
use crate::cluster::events::Subject;
use crate::cluster::list::whole;
use crate::cluster::{Api, Collection};
use crate::healing::recreate::{Controller, Need, Revision, Verdict};
use crate::pod::annotations::ORIGINAL_IMAGES;
use crate::pod::{Metadata, Pod};

/// A Job counts an evicted Pod as a failure, and nothing replaces a bare one.
const KINDS: [&str; 3] = ["ReplicaSet", "DaemonSet", "StatefulSet"];
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The stuck Pods of one controller.
#[derive(Clone)]
pub struct Family {
    controller: Subject,
    need: Need,
    stuck: Vec<String>,
}

pub fn families<'p>(needs: impl Iterator<Item = (&'p Metadata, &'p Need)>) -> Vec<Family> {
    let mut families = BTreeMap::new();
    for (pod, need) in needs {
        let Some(owner) = pod.controller() else {
            continue;
        };
        let Some(kind) = KINDS.into_iter().find(|kind| *kind == owner.kind) else {
            continue;
        };
        let family = families
            .entry((&pod.namespace, &owner.uid))
            .or_insert_with(|| Family {
                controller: Subject {
                    kind,
                    namespace: pod.namespace.clone(),
                    name: owner.name.clone(),
                    uid: owner.uid.clone(),
                },
                need: need.clone(),
                stuck: Vec::new(),
            });
        if family.need == *need {
            family.stuck.push(pod.uid.clone());
        }
    }
    families.into_values().collect()
}

struct Schedule {
    since: Instant,
    due: Instant,
}

pub async fn run(api: Api, mut families: watch::Receiver<Vec<Family>>, evictions: IntCounter) {
    let mut schedules: HashMap<String, Schedule> = HashMap::new();
    while families.changed().await.is_ok() {
        let uids: Vec<String> = families
            .borrow_and_update()
            .iter()
            .map(|family| family.controller.uid.clone())
            .collect();
        let mut earlier = std::mem::take(&mut schedules);
        for uid in uids {
            let now = Instant::now();
            let mut schedule = earlier.remove(&uid).unwrap_or(Schedule {
                since: now,
                due: now,
            });
            // The rules may have been paused while others took their turns.
            let family = families
                .borrow()
                .iter()
                .find(|family| family.controller.uid == uid)
                .cloned();
            if let Some(family) = family
                && schedule.due <= now
            {
                if let Err(error) = attend(&api, &family, &evictions).await {
                    let Subject {
                        namespace,
                        kind,
                        name,
                        ..
                    } = &family.controller;
                    warn!(namespace, kind, name, %error, "cannot recreate its stuck Pods; retrying");
                }
                schedule.due = Instant::now()
                    + ((now - schedule.since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                sleep(PACE).await;
            }
            schedules.insert(uid, schedule);
        }
    }
}

async fn attend(api: &Api, family: &Family, evictions: &IntCounter) -> Result<(), ApiError> {
    let Subject {
        kind,
        namespace,
        name,
        ..
    } = &family.controller;
    if let Need::Secret(secret) = &family.need {
        let found: Option<IgnoredAny> = api
            .get(&Collection::core("secrets", namespace), secret)
            .await?;
        if found.is_none() {
            return Ok(());
        }
    }
    let controllers = Collection::new(
        "apps/v1",
        &format!("{}s", kind.to_lowercase()),
        Some(namespace),
    );
    let Some(object) = api.get::<Value>(&controllers, name).await? else {
        return Ok(());
    };
    let Some(controller) = read_controller(kind, &object) else {
        return Ok(());
    };
    let pods = Collection::live_pods(Some(namespace)).labelled(Some(&matched_labels(&object)));
    let pods: Vec<Pod> = api.list(&pods, whole).await?;

    let verdict = controller.judge(&pods, &family.need, &family.stuck);
    if let Some(pod) = verdict.first()
        && !passes_admission(api, pod).await?
    {
        warn!(
            namespace,
            kind,
            name,
            "evicting none of its stuck Pods while the API server does not reach mirrorhook"
        );
        return Ok(());
    }
    let chosen = match verdict {
        Verdict::Wait => Vec::new(),
        Verdict::Follow(pods) => pods,
        // The Event is the brake. While it names another Pod, that one's successor has not helped.
        Verdict::Trial { pod, epoch } => {
            let may_try = api
                .claim_event(&family.controller, &family.need.notice(pod, epoch))
                .await?;
            if may_try { vec![pod] } else { Vec::new() }
        }
    };
    for pod in chosen {
        match evict(api, pod).await {
            Ok(()) => {
                evictions.inc();
                info!(
                    namespace,
                    pod = pod.name,
                    "evicted a Pod that only a successor can help"
                );
            }
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => return Err(error),
        }
        sleep(PACE).await;
    }
    Ok(())
}

/// A successor that misses the webhook is as stuck as the Pod before it. That happens for a moment after an
/// installation or a new label, and for as long as a firewall is in the way.
async fn passes_admission(api: &Api, pod: &Metadata) -> Result<bool, ApiError> {
    // Admission never leaves this as it is: it restores the stored records, or removes it.
    const NO_RECORDS: &str = "{}";
    let changes = json!({"metadata": {"annotations": {ORIGINAL_IMAGES: NO_RECORDS}}});
    let pods = Collection::core("pods", &pod.namespace);
    let admitted: Pod = api.rehearse(&pods, &pod.name, changes).await?;
    let records = admitted
        .annotations()
        .and_then(|ours| ours.original_images.as_deref());
    Ok(records != Some(NO_RECORDS))
}

fn text_at<'v>(object: &'v Value, pointer: &str) -> Option<&'v str> {
    object.pointer(pointer)?.as_str()
}

/// Enough of its selector to narrow a list.
fn matched_labels(object: &Value) -> String {
    let labels = object
        .pointer("/spec/selector/matchLabels")
        .and_then(Value::as_object);
    let terms = labels
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    terms.collect::<Vec<_>>().join(",")
}

fn read_controller(kind: &str, object: &Value) -> Option<Controller> {
    Some(Controller {
        uid: text_at(object, "/metadata/uid")?.into(),
        revision: revision(kind, object).unwrap_or(Revision::Unsettled),
        template: Pod::deserialize(object.pointer("/spec/template")?).ok()?,
    })
}

fn revision(kind: &str, object: &Value) -> Option<Revision> {
    let is_observed =
        object.pointer("/metadata/generation") == object.pointer("/status/observedGeneration");
    if !is_observed || object.pointer("/metadata/deletionTimestamp").is_some() {
        return None;
    }
    let labelled = |key, value: &str| {
        Some(Revision::Labelled {
            key,
            value: value.into(),
        })
    };
    match kind {
        "ReplicaSet" => Some(Revision::Only),
        "DaemonSet" => {
            let generation = text_at(
                object,
                "/metadata/annotations/deprecated.daemonset.template.generation",
            )?;
            labelled("pod-template-generation", generation)
        }
        _ => {
            // Below a partition, a Pod comes back in the older revision.
            let latest = text_at(object, "/status/updateRevision")?;
            let partition = object.pointer("/spec/updateStrategy/rollingUpdate/partition");
            let makes_only_latest = text_at(object, "/status/currentRevision") == Some(latest)
                || text_at(object, "/spec/updateStrategy/type") == Some("OnDelete")
                || partition.is_some_and(|partition| *partition == 0);
            if makes_only_latest {
                labelled("controller-revision-hash", latest)
            } else {
                None
            }
        }
    }
}

async fn evict(api: &Api, pod: &Metadata) -> Result<(), ApiError> {
    let unchanged = json!({"uid": pod.uid, "resourceVersion": pod.resource_version});
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name}, "deleteOptions": {"preconditions": unchanged}});
    let path = format!(
        "{}/{}/eviction",
        Collection::core("pods", &pod.namespace).path(),
        pod.name
    );
    let request = Request::post(path)
        .header("content-type", "application/json")
        .body(eviction.to_string().into());
    api.call(request.map_err(kube::core::request::Error::BuildRequest))
        .await?;
    Ok(())
}
