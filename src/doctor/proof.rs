//! Sends a Pod through the real API server as a dry run, to see it come back rewritten.

use serde_json::json;

use super::report::{Report, Status};
use super::{Scene, fixes};
use crate::cluster::Collection;
use crate::rules::{Health, Rules};

pub async fn dry_run(scene: &Scene<'_>, rules: &Rules, report: &mut Report) {
    let samples = scene
        .rewriting_namespaces()
        .filter_map(|namespace| Some((namespace, rules.sample_image(namespace)?)));
    let mut refusal = None;
    // A quota or another policy may refuse the Pod in one namespace and not in the next.
    for (namespace, image) in samples.take(5) {
        let stored = match scene
            .api
            .create(
                &Collection::core("pods", namespace),
                &sample_pod(&image),
                true,
            )
            .await
        {
            Ok(stored) => stored,
            Err(error) if error.to_string().contains(".mirrorhook.io") => {
                return report.flag(
                    Status::Fail,
                    "dry run",
                    error.to_string(),
                    fixes::our_logs(scene),
                );
            }
            Err(error) => {
                refusal = Some(error);
                continue;
            }
        };
        let result = stored
            .pointer("/spec/containers/0/image")
            .and_then(|image| image.as_str())
            .unwrap_or_default();
        let decision = rules.decide(&image, rules.context(namespace), &Health::default());
        let is_expected = decision
            .candidates()
            .iter()
            .any(|candidate| candidate.image == result);
        return match (
            result == image,
            is_expected
                || scene
                    .installation
                    .flag("--pod-selector")
                    .is_some_and(|s| s.contains(',')),
        ) {
            (false, true) => report.ok(
                "dry run",
                format!("in {namespace}, {image} became {result}"),
            ),
            (true, true) => {
                let detail = format!(
                    "in {namespace}, {image} was left alone, as a fallback or an objectSelector may explain"
                );
                report.flag(Status::Warn, "dry run", detail, fixes::our_logs(scene));
            }
            (_, false) => {
                let detail = format!(
                    "in {namespace}, {image} came back as {result}; is the API server reaching the replicas?"
                );
                report.flag(Status::Fail, "dry run", detail, fixes::our_logs(scene));
            }
        };
    }
    report.seen("a dry run", refusal.map_or(Ok(()), Err));
}

/// Fit for the restricted Pod Security profile, and for quotas that want limits.
fn sample_pod(image: &str) -> serde_json::Value {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let container = json!({"name": "doctor", "image": image, "securityContext": security,
        "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}}});
    json!({"metadata": {"generateName": "mirrorhook-doctor-"}, "spec": {"containers": [container]}})
}
