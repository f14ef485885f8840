//! A Pod, with the parts of its status that tell what ails it.

use std::sync::LazyLock;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::cluster::list::whole;
use crate::pod::{Metadata, Place, Pod, Slot};

/// A Pod that is younger, or a restart that is older, is no cause for concern.
const GRACE: SignedDuration = SignedDuration::from_secs(60);
const RECENT: SignedDuration = SignedDuration::from_secs(600);

pub struct ObservedPod {
    pub pod: Pod,
    pub node: String,
    pub service_account: String,
    phase: String,
    /// The runtime has not made its sandbox yet.
    pub lacks_sandbox: bool,
    pub symptom: Option<Symptom>,
}

/// A sign of trouble other than a failed pull.
#[derive(Clone)]
pub struct Symptom {
    pub container: Option<String>,
    pub reason: String,
    pub message: String,
    /// Whether its log may say why.
    pub has_run: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    service_account_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<crate::pod::Waiting<String>>,
    terminated: Option<Ending>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Ending {
    exit_code: i32,
    reason: String,
    message: String,
    finished_at: Option<String>,
}

fn age(time: Option<&str>) -> SignedDuration {
    time.and_then(|time| time.parse().ok())
        .map_or(SignedDuration::MAX, |time| {
            Timestamp::now().duration_since(time)
        })
}

impl ObservedPod {
    /// `None` for a Pod that is being deleted.
    pub fn read(json: &str) -> Option<Self> {
        let pod: Pod = whole(json)?;
        if pod.metadata.as_ref()?.deletion_timestamp.is_some() {
            return None;
        }
        let Object { spec, status } = whole(json)?;
        Some(Self {
            node: spec.node_name,
            service_account: spec.service_account_name,
            lacks_sandbox: status.unmet("PodReadyToStartContainers").is_some(),
            symptom: status.symptom(),
            phase: status.phase,
            pod,
        })
    }

    pub fn metadata(&self) -> &Metadata {
        static NONE: LazyLock<Metadata> = LazyLock::new(Metadata::default);
        self.pod.metadata.as_ref().unwrap_or(&NONE)
    }

    pub fn name(&self) -> &str {
        &self.metadata().name
    }

    pub fn is_running(&self) -> bool {
        self.phase == "Running"
    }

    pub fn is_pending(&self) -> bool {
        self.phase == "Pending"
    }

    pub fn namespace(&self) -> &str {
        &self.metadata().namespace
    }

    /// `pod/web-0`, as kubectl takes it.
    pub fn object(&self) -> String {
        format!("pod/{}", self.name())
    }

    /// That of its workload, in lower case.
    pub fn kind(&self) -> String {
        self.workload().split('/').next().unwrap_or_default().into()
    }

    /// The label that it shares with the Pods made from the same template.
    pub fn revision_label(&self) -> Option<String> {
        ["pod-template-hash", "controller-revision-hash"]
            .iter()
            .find_map(|key| Some(format!("{key}={}", self.metadata().label(key)?)))
    }

    /// The images that it cannot pull, each with the kubelet's message.
    pub fn failing_pulls(&self) -> Vec<(Slot<'_>, &str)> {
        let mut failing = Vec::new();
        for (name, waiting) in self.pod.waiting() {
            if !waiting.is_about_pulling() {
                continue;
            }
            // A container also waits for the image volumes that it mounts.
            let mut slots = self.pod.slots();
            let volume =
                slots.find(|slot| slot.place == Place::Volume && waiting.fails_to_pull(slot.image));
            let mut slots = self.pod.slots();
            let own = slots.find(|slot| slot.place.is_movable() && slot.name == name);
            if let Some(slot) = volume.or(own) {
                failing.push((slot, &*waiting.message));
            }
        }
        failing
    }

    /// `deployment/web`, as kubectl takes it.
    pub fn workload(&self) -> String {
        let Some(owner) = self
            .metadata()
            .owner_references
            .first()
            .filter(|owner| owner.kind != "Node")
        else {
            return self.object();
        };
        let hash = self.metadata().label("pod-template-hash");
        match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) if owner.kind == "ReplicaSet" => format!("deployment/{deployment}"),
            _ => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
        }
    }
}

impl Status {
    fn unmet(&self, kind: &str) -> Option<&Condition> {
        let mut conditions = self.conditions.iter();
        conditions.find(|condition| condition.r#type == kind && condition.status == "False")
    }

    fn symptom(&self) -> Option<Symptom> {
        let containers = || {
            self.init_container_statuses
                .iter()
                .chain(&self.container_statuses)
        };
        if let Some(symptom) = containers().find_map(ContainerStatus::symptom) {
            return Some(symptom);
        }
        let is_pulling = containers().any(|status| {
            status
                .state
                .waiting
                .as_ref()
                .is_some_and(|waiting| waiting.is_about_pulling())
        });
        let is_overdue = |condition: &&Condition| {
            !is_pulling && age(condition.last_transition_time.as_deref()) > GRACE
        };
        let condition = self
            .unmet("PodScheduled")
            .or(self.unmet("Ready").filter(is_overdue))?;
        Some(Symptom {
            container: None,
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            has_run: false,
        })
    }
}

impl ContainerStatus {
    fn symptom(&self) -> Option<Symptom> {
        let symptom = |reason: &str, message, has_run| Symptom {
            container: Some(self.name.clone()),
            reason: reason.into(),
            message,
            has_run,
        };
        let waiting = self.state.waiting.as_ref();
        match waiting.map(|waiting| (waiting, &*waiting.reason)) {
            Some((waiting, reason))
                if waiting.is_about_pulling()
                    || ["ContainerCreating", "PodInitializing"].contains(&reason) =>
            {
                return None;
            }
            Some((waiting, reason)) if reason != "CrashLoopBackOff" => {
                return Some(symptom(reason, waiting.message.clone(), false));
            }
            _ => {}
        }
        let ending = self
            .state
            .terminated
            .as_ref()
            .or(self.last_state.terminated.as_ref())?;
        let has_failed = self.state.terminated.is_some() && ending.exit_code != 0;
        let keeps_restarting = self.restart_count >= 2
            && self.state.terminated.is_none()
            && age(ending.finished_at.as_deref()) < RECENT;
        let message = format!(
            "{} with exit code {} after {} restarts {}",
            ending.reason, ending.exit_code, self.restart_count, ending.message
        );
        let reason = if self.restart_count > 0 || waiting.is_some() {
            "CrashLoop"
        } else {
            "Error"
        };
        (waiting.is_some() || has_failed || keeps_restarting)
            .then(|| symptom(reason, message.trim().into(), true))
    }
}
