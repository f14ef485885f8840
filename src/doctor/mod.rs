//! Why is this Pod not starting, and is the mirror even in use? It only reads, and makes one dry run.

mod bypass;
mod clues;
mod denials;
mod fixes;
mod installation;
pub mod layout;
mod namespaces;
pub mod observed;
mod pods;
mod proof;
mod render;
mod replicas;
mod report;
mod scene;
pub mod self_hosted;
pub mod stuck;
#[cfg(test)]
mod tests;
pub mod wrap;

use std::time::Duration;

pub use render::render;
pub use report::Report;
pub use scene::Flags;

use crate::cluster::installation::Installation;
use crate::cluster::{Api, Collection};
use crate::registry::Client;
use crate::rules::Rules;
use observed::ObservedPod;
use pods::Examiner;
use scene::Scene;

/// For one round of questions. A mirror that hangs must not hold up the report.
const MIRROR_BUDGET: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Question {
    pub namespace: Option<String>,
    /// To judge Pods by, in place of the installed ones.
    pub rules: Option<Rules>,
    /// Also say what `enforce` would deny.
    pub preflight: bool,
    pub flags: Flags,
}

pub async fn examine(api: &Api, client: &Client, question: Question) -> anyhow::Result<Report> {
    let mut report = Report::default();
    let installation = Installation::find(api).await?;
    let mut scene = Scene::of(&installation, question.flags);
    let labels = namespaces::mode_labels(api, question.namespace.as_deref(), &installation).await;
    scene.labels = report.seen("the namespaces' labels", labels);
    let (pods, namespace) = list_pods(api, question.namespace.as_deref(), &mut report).await?;

    let installed = installation::examine(
        api,
        &installation,
        &scene,
        question.rules.is_some(),
        &mut report,
    )
    .await;
    let built_in = Rules::parse("")?;
    let rules = question
        .rules
        .as_ref()
        .or(installed.as_ref())
        .unwrap_or_else(|| {
            let what =
                "rules to judge Pods by, so the built-in one stands in; give --mirror or --rules";
            report.unseen.push(what.into());
            &built_in
        });

    let homes = self_hosted::find(api, namespace, rules).await;
    scene.traps = report
        .seen("the Services and routes", homes)
        .unwrap_or_default();
    scene.traps.retain(|home| {
        pods.iter()
            .any(|pod| home.traps(pod.namespace(), &pod.pod, rules))
    });
    namespaces::examine(&scene, question.namespace.as_deref(), &mut report);
    if let Some(rules) = &installed {
        replicas::examine_metrics(api, &installation, &scene, rules, &mut report).await;
        namespaces::examine_pull_secrets(api, &scene, rules, &mut report).await;
        proof::dry_run(api, &installation, &scene, rules, &mut report).await;
    }
    installation::examine_policy(api, &scene, installed.as_ref(), &mut report).await;
    scene.is_broken = report.failed_checks().next().is_some();

    let examiner = Examiner {
        api,
        client,
        scene: &scene,
        rules,
        pods: &pods,
        namespace,
    };
    examiner.failing_pods(&mut report).await;
    denials::cannot_create(&examiner, &mut report).await;
    if question.preflight {
        denials::preflight(&examiner, &mut report).await?;
    }
    bypass::examine(&examiner, &mut report).await;
    Ok(report)
}

/// Also returns the namespace in view, which is the user's own when the others are hidden.
async fn list_pods<'a>(
    api: &'a Api,
    namespace: Option<&'a str>,
    report: &mut Report,
) -> anyhow::Result<(Vec<ObservedPod>, Option<&'a str>)> {
    let list = async |namespace| {
        let pods = api
            .list(&Collection::live_pods(namespace), ObservedPod::read)
            .await;
        pods.map(|pods| (pods, namespace))
    };
    let listed = match list(namespace).await {
        Err(error) if error.code() == Some(403) && namespace.is_none() => {
            report
                .unseen
                .push(format!("Pods outside {}: {error}", api.namespace()));
            list(Some(api.namespace())).await
        }
        listed => listed,
    };
    listed.map_err(|error| anyhow::anyhow!("cannot list Pods (try -n NAMESPACE): {error}"))
}
