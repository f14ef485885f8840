//! Checks that the replicas run, and what they say of themselves.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::fixes;
use super::observed::ObservedPod;
use super::report::Report;
use super::scene::Scene;
use crate::cluster::installation::Installation;
use crate::cluster::{Api, Collection, NAME};
use crate::rules::Rules;
use crate::text::counted;

pub fn examine(installation: &Installation, scene: &Scene, report: &mut Report) {
    let deployment = match report.seen("the Deployment", installation.deployment.as_ref()) {
        Some(Some(deployment)) => deployment,
        Some(None) => {
            return report.fail("replicas", "the Deployment is missing", scene.reinstall());
        }
        None => return,
    };
    let wanted = deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .unwrap_or_default();
    let ready = deployment
        .status
        .as_ref()
        .and_then(|status| status.ready_replicas)
        .unwrap_or_default();
    let detail = format!("{ready} of {wanted} ready");
    let kubectl = scene.our_kubectl();
    let describe = format!("{kubectl} describe pod -l app.kubernetes.io/name={NAME}");
    if wanted == 0 {
        report.fail(
            "replicas",
            detail,
            format!("{kubectl} scale deployment {NAME} --replicas=2"),
        );
    } else if ready == 0 {
        report.fail("replicas", detail, describe);
    } else if ready < wanted {
        report.warn("replicas", detail, describe);
    } else {
        report.ok("replicas", detail);
    }
}

/// Asks each replica, through the API server's proxy.
pub async fn examine_metrics(
    api: &Api,
    installation: &Installation,
    scene: &Scene,
    rules: &Rules,
    report: &mut Report,
) {
    let selector = format!("app.kubernetes.io/name={NAME}");
    let pods = Collection::live_pods(Some(&scene.our_namespace)).labelled(Some(&selector));
    let replicas = report
        .seen("the replicas", api.list(&pods, ObservedPod::read).await)
        .unwrap_or_default();
    let port = installation.flag("--admin-listen").unwrap_or("9090");
    let scrape = async |replica: &ObservedPod| {
        api.get_text(&format!(
            "{}/{}:{port}/proxy/metrics",
            pods.path(),
            replica.name()
        ))
        .await
    };
    let mut scrapes = Vec::new();
    for scrape in join_all(
        replicas
            .iter()
            .filter(|replica| replica.is_running())
            .map(scrape),
    )
    .await
    {
        scrapes.extend(report.seen("the replicas' metrics", scrape));
    }
    if !scrapes.is_empty() {
        judge_metrics(&scrapes, scene, rules, report);
    }
}

pub fn judge_metrics(scrapes: &[String], scene: &Scene, rules: &Rules, report: &mut Report) {
    let current = format!("mirrorhook_rules_info{{hash=\"{}\"}} 1", rules.hash);
    match scrapes
        .iter()
        .filter(|scrape| !scrape.contains(&current))
        .count()
    {
        0 => report.ok(
            "in force",
            format!("on {}", counted(scrapes.len(), "replica")),
        ),
        behind => report.fail(
            "in force",
            format!("other rules on {}", counted(behind, "replica")),
            scene.our_logs(),
        ),
    }
    let blind = Vec::from_iter(at_zero(scrapes, "mirrorhook_watch_up{resource=\""));
    if !blind.is_empty() {
        let detail = format!(
            "a replica cannot watch {}, and acts on what it last saw",
            blind.join(", ")
        );
        report.fail("watches", detail, scene.our_logs());
    }
    for host in at_zero(scrapes, "mirrorhook_mirror_up{registry=\"") {
        report.warn(
            "mirrors",
            format!("{host} does not answer probes"),
            fixes::try_registry(host),
        );
    }
}

/// The values of a gauge's one label for which any replica reports 0.
fn at_zero<'a>(scrapes: &'a [String], start: &str) -> BTreeSet<&'a str> {
    let lines = scrapes.iter().flat_map(|scrape| scrape.lines());
    lines
        .filter_map(|line| line.strip_prefix(start)?.strip_suffix("\"} 0"))
        .collect()
}
