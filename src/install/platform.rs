//! What the nodes tell of the platform, and the values that it needs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::values::{set_default, text};
use crate::cluster::NAME;
use crate::cluster::installation::USUAL_NAMESPACE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Platform {
    Aks,
    Autopilot,
    Fargate,
    OpenShift,
}

pub fn of_node(node: &Value) -> Option<Platform> {
    let label = |key: &str| node.pointer("/metadata/labels")?.get(key)?.as_str();
    if label("kubernetes.azure.com/cluster").is_some() {
        Some(Platform::Aks)
    } else if label("eks.amazonaws.com/compute-type") == Some("fargate") {
        Some(Platform::Fargate)
    } else if label("node.openshift.io/os_id").is_some() {
        Some(Platform::OpenShift)
    } else if text(node, "/metadata/name").starts_with("gk3-") {
        Some(Platform::Autopilot)
    } else {
        None
    }
}

/// Where a first install goes.
pub fn namespace(platforms: &BTreeSet<Platform>) -> &'static str {
    if platforms.contains(&Platform::Autopilot) {
        NAME
    } else {
        USUAL_NAMESPACE
    }
}

impl Platform {
    /// Returns what to tell the user.
    pub fn adapt(self, values: &mut Value) -> &'static str {
        match self {
            Self::Aks => "This is AKS. The chart's annotation keeps it from editing the webhooks.",
            Self::Autopilot => "This is GKE Autopilot, which closes kube-system to mirrorhook.",
            Self::Fargate => {
                set_default(values, &["ports", "webhook"], 10270);
                "On Fargate the kubelet has port 10250, so the webhook takes another."
            }
            Self::OpenShift => {
                set_default(values, &["openshift"], true);
                "This is OpenShift, which assigns the user id."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_platform_sets_its_values_but_never_over_the_users() {
        let adapted = |labels: Value, mut values: Value| {
            of_node(&json!({"metadata": {"labels": labels}}))
                .unwrap()
                .adapt(&mut values);
            values
        };
        let fargate = json!({"eks.amazonaws.com/compute-type": "fargate"});
        let own = json!({"ports": {"webhook": 8443}});
        assert_eq!(
            adapted(fargate.clone(), json!({})),
            json!({"ports": {"webhook": 10270}})
        );
        assert_eq!(adapted(fargate, own.clone()), own);
        assert_eq!(
            adapted(json!({"node.openshift.io/os_id": "rhcos"}), json!({})),
            json!({"openshift": true})
        );

        let autopilot = of_node(&json!({"metadata": {"name": "gk3-prod-pool-1"}}));
        assert_eq!(namespace(&autopilot.into_iter().collect()), "mirrorhook");
        assert_eq!(
            of_node(&json!({"metadata": {"name": "gke-prod-pool-1"}})),
            None
        );
    }
}
