//! Waits for our replicas, and for the Pods that were stuck.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::values::text;
use crate::cluster::api::ApiError;
use crate::cluster::{Api, Collection, NAME};
use crate::doctor::observed::ObservedPod;

const POLL: Duration = Duration::from_millis(500);
/// Long enough for the kubelet's second try.
const PULL_PATIENCE: Duration = Duration::from_secs(20);

/// Whether all are up to date and ready. It gives up early on an image that cannot be pulled.
pub async fn for_replicas(
    api: &Api,
    namespace: &str,
    patience: Duration,
) -> Result<bool, ApiError> {
    let deployments = Collection::new("apps/v1", "deployments", Some(namespace));
    let ours = Collection::live_pods(Some(namespace))
        .labelled(Some(&format!("app.kubernetes.io/name={NAME}")));
    let started = Instant::now();
    loop {
        let deployment: Value = api.get(&deployments, NAME).await?.unwrap_or_default();
        let number = |pointer| {
            deployment
                .pointer(pointer)
                .and_then(Value::as_u64)
                .unwrap_or(0)
        };
        let wanted = number("/spec/replicas");
        let counts = [
            "/status/replicas",
            "/status/updatedReplicas",
            "/status/readyReplicas",
        ]
        .map(number);
        if number("/status/observedGeneration") >= number("/metadata/generation")
            && counts == [wanted; 3]
        {
            return Ok(wanted > 0);
        }
        if started.elapsed() > patience {
            return Ok(false);
        }
        if started.elapsed() > PULL_PATIENCE {
            let image = text(&deployment, "/spec/template/spec/containers/0/image");
            let pods = api.list(&ours, ObservedPod::read).await?;
            if pods
                .iter()
                .flat_map(ObservedPod::failing_pulls)
                .any(|(slot, _)| slot.image == image)
            {
                return Ok(false);
            }
        }
        sleep(POLL).await;
    }
}

/// Returns how many of these workloads, each after its namespace, have still not started.
pub async fn for_workloads(
    api: &Api,
    workloads: &BTreeSet<(String, String)>,
    patience: Duration,
) -> Result<usize, ApiError> {
    let started = Instant::now();
    let mut waiting = workloads.clone();
    loop {
        let namespaces: BTreeSet<String> = waiting
            .iter()
            .map(|(namespace, _)| namespace.clone())
            .collect();
        for namespace in namespaces {
            // Finished Pods too, since a Job may be done between two looks.
            let pods = api
                .list(&Collection::core("pods", &namespace), ObservedPod::read)
                .await?;
            waiting.retain(|(waiting_in, workload)| {
                *waiting_in != namespace || !has_started(workload, &pods)
            });
        }
        if waiting.is_empty() || started.elapsed() > patience {
            return Ok(waiting.len());
        }
        sleep(POLL).await;
    }
}

/// One with no Pod at all is between a Pod and its successor.
fn has_started(workload: &str, pods: &[ObservedPod]) -> bool {
    let own: Vec<_> = pods
        .iter()
        .filter(|pod| pod.workload() == workload)
        .collect();
    !own.is_empty()
        && own
            .iter()
            .all(|pod| !pod.is_pending() && pod.failing_pulls().is_empty())
}
