//! Sends a Pod through the real API server as a dry run, to see it come back rewritten.

use serde_json::{Value, json};

use super::report::Report;
use super::scene::Scene;
use crate::cluster::installation::Installation;
use crate::cluster::{Api, Collection};
use crate::rules::{Health, Rules};

/// A quota or another policy may refuse the Pod in one namespace and not in the next.
const MAX_TRIES: usize = 5;

pub async fn dry_run(
    api: &Api,
    installation: &Installation,
    scene: &Scene,
    rules: &Rules,
    report: &mut Report,
) {
    let samples = scene
        .rewriting_namespaces()
        .filter_map(|namespace| Some((namespace, rules.sample_image(namespace)?)));
    let mut refusal = Ok(());
    for (namespace, image) in samples.take(MAX_TRIES) {
        let pods = Collection::core("pods", namespace);
        let stored = match api.create(&pods, &sample_pod(&image), true).await {
            Ok(stored) => stored,
            Err(error) if error.to_string().contains(".mirrorhook.io") => {
                return report.fail("dry run", error.to_string(), scene.our_logs());
            }
            Err(error) => {
                refusal = Err(error);
                continue;
            }
        };
        let result = stored
            .pointer("/spec/containers/0/image")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let decision = rules.decide(&image, rules.context(namespace), &Health::default());
        let is_candidate = decision
            .candidates()
            .iter()
            .any(|candidate| candidate.image == result);
        // The chart's own selector has one term.
        let is_narrowed = installation
            .flag("--pod-selector")
            .is_some_and(|terms| terms.contains(','));
        if !is_candidate && !is_narrowed {
            let detail = format!(
                "in {namespace}, {image} came back as {result}; is the API server reaching the replicas?"
            );
            report.fail("dry run", detail, scene.our_logs());
        } else if result == image {
            let detail = format!(
                "in {namespace}, {image} was left alone, as a fallback or an objectSelector may explain"
            );
            report.warn("dry run", detail, scene.our_logs());
        } else {
            report.ok(
                "dry run",
                format!("in {namespace}, {image} became {result}"),
            );
        }
        return;
    }
    report.seen("a dry run", refusal);
}

/// Fit for the restricted Pod Security profile, and for quotas that want limits.
fn sample_pod(image: &str) -> Value {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let container = json!({"name": "doctor", "image": image, "securityContext": security,
        "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}}});
    json!({"metadata": {"generateName": "mirrorhook-doctor-"}, "spec": {"containers": [container]}})
}
