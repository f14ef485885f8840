//! Which stuck workloads a plan will get running, so that the others are not waited for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::coverage::{Need, Route, Supply, registry_of};
use super::values::text;
use crate::doctor::observed::ObservedPod;

pub struct Outlook {
    /// Each workload after its namespace.
    pub awaited: BTreeSet<(String, String)>,
    pub leaves_some_stuck: bool,
}

impl Outlook {
    pub fn of(
        pods: &[ObservedPod],
        needs: &[Need],
        supplies: &BTreeMap<Route, Supply>,
        values: &Value,
        notes: &mut Vec<String>,
    ) -> Self {
        let mut awaited = BTreeSet::new();
        let mut hopeless = BTreeSet::new();
        for need in needs {
            let workloads = need
                .stuck_workloads
                .iter()
                .map(|workload| (need.namespace.clone(), workload.clone()));
            match supplies.get(&need.route) {
                Some(Supply::Lacking(_)) => hopeless.extend(workloads),
                _ => awaited.extend(workloads),
            }
        }
        for pod in pods
            .iter()
            .filter(|pod| lacks_a_secret_for_good(pod, needs, values))
        {
            let namespace = pod.namespace();
            let workload = pod.workload();
            if hopeless.insert((namespace.into(), workload.clone())) {
                notes.push(format!("{workload} in {namespace} needs a new Pod to get the pull Secret. You will be given the command."));
            }
        }
        awaited.retain(|workload| !hopeless.contains(workload));
        Self {
            awaited,
            leaves_some_stuck: !hopeless.is_empty(),
        }
    }
}

/// Whether its mirror wants a pull Secret that it lacks, and the healer will not replace it.
fn lacks_a_secret_for_good(pod: &ObservedPod, needs: &[Need], values: &Value) -> bool {
    let recreates = values
        .pointer("/healer/recreate")
        .is_some_and(|value| *value == true);
    let is_replaceable =
        ["deployment", "replicaset", "statefulset", "daemonset"].contains(&&*pod.kind());
    if pod.failing_pulls().is_empty() || (recreates && is_replaceable) {
        return false;
    }
    let is_its_own = |need: &&Need| {
        need.namespace == pod.namespace() && need.stuck_workloads.contains(&pod.workload())
    };
    needs.iter().filter(is_its_own).any(|need| {
        let secret = text(
            values,
            &format!("/registries/{}/pullSecret", registry_of(need.route.first())),
        );
        !secret.is_empty() && pod.pod.pull_secrets().all(|name| name != secret)
    })
}
