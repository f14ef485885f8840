//! Checks each part of the installation.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use serde::de::IgnoredAny;

use super::patient::Patient;
use super::report::{Report, Status};
use super::{Scene, fixes, proof};
use crate::cluster::certificates::bundle::WebhookConfiguration;
use crate::cluster::certificates::secret::Material;
use crate::cluster::certificates::{SECRET, service_host};
use crate::cluster::{Collection, NAME};
use crate::pki::{self, Certificate};
use crate::pod::{MODE_LABEL, Mode};
use crate::rules::Rules;
use crate::text::{counted, quoted};

/// Returns the installed rules, if they are valid.
pub async fn examine(scene: &Scene<'_>, report: &mut Report) -> Option<Rules> {
    if !scene.is_installed() {
        let status = if scene.question.rules.is_some() {
            Status::Warn
        } else {
            Status::Fail
        };
        report.flag(
            status,
            "installed",
            "mirrorhook is not installed",
            fixes::install(scene),
        );
        labels(scene, report);
        return None;
    }
    replicas(scene, report);
    let authorities = certificate(scene, report).await;
    bundles(scene, authorities.as_deref(), report).await;
    let rules = rules(scene, report).await;
    labels(scene, report);
    if let Some(rules) = &rules {
        in_force(scene, rules, report).await;
        pull_secrets(scene, rules, report).await;
        proof::dry_run(scene, rules, report).await;
    }
    rules
}

fn replicas(scene: &Scene<'_>, report: &mut Report) {
    let deployment = match scene.installation.deployment.as_ref().map_err(Clone::clone) {
        Ok(None) => {
            return report.flag(
                Status::Fail,
                "replicas",
                "the Deployment is missing",
                fixes::reinstall(scene),
            );
        }
        Ok(Some(deployment)) => deployment,
        Err(error) => {
            return report
                .seen("the Deployment", Err(error))
                .unwrap_or_default();
        }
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
    let (detail, kubectl) = (
        format!("{ready} of {wanted} ready"),
        fixes::our_kubectl(scene),
    );
    match (ready, wanted) {
        (_, 0) => report.flag(
            Status::Fail,
            "replicas",
            detail,
            format!("{kubectl} scale deployment {NAME} --replicas=2"),
        ),
        _ if ready >= wanted => report.ok("replicas", detail),
        _ => {
            let status = if ready == 0 {
                Status::Fail
            } else {
                Status::Warn
            };
            report.flag(
                status,
                "replicas",
                detail,
                format!("{kubectl} describe pod -l app.kubernetes.io/name={NAME}"),
            );
        }
    }
}

async fn certificate(scene: &Scene<'_>, report: &mut Report) -> Option<Vec<Certificate>> {
    let (namespace, name) = (
        &scene.installation.namespace,
        scene.installation.flag("--tls-secret").unwrap_or(SECRET),
    );
    let secret: Option<Secret> = report.seen(
        "the certificate",
        scene
            .api
            .get(&Collection::core("secrets", namespace), name)
            .await,
    )?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let material = Material::read(&data, &service_host(namespace), pki::now());
    match &material {
        Ok(material) => {
            let expiry =
                Timestamp::from_second(material.identity.leaf.not_after).unwrap_or_default();
            report.ok("certificate", format!("valid until {expiry}"));
        }
        Err(error) => report.flag(
            Status::Fail,
            "certificate",
            format!("Secret {name}: {error}"),
            fixes::our_logs(scene),
        ),
    }
    material.ok().map(|material| material.authorities)
}

async fn bundles(scene: &Scene<'_>, authorities: Option<&[Certificate]>, report: &mut Report) {
    let validating = scene
        .api
        .get::<WebhookConfiguration>(&Collection::validating_webhooks(), NAME)
        .await;
    let mut webhooks = Vec::new();
    for (kind, found) in [
        ("Mutating", &scene.installation.webhooks),
        ("Validating", &validating),
    ] {
        match report.seen(
            "the webhook configurations",
            found.as_ref().map_err(Clone::clone),
        ) {
            Some(Some(configuration)) => webhooks.extend(&configuration.webhooks),
            Some(None) => report.flag(
                Status::Fail,
                "webhooks",
                format!("the {kind}WebhookConfiguration is missing"),
                fixes::reinstall(scene),
            ),
            None => {}
        }
    }
    let wrong = webhooks.iter().find(|webhook| {
        webhook.trusted().is_empty() || !webhook.trusts(authorities.unwrap_or_default())
    });
    match wrong {
        Some(webhook) => report.flag(
            Status::Fail,
            "caBundle",
            format!("{} does not trust the certificate", webhook.name),
            fixes::our_logs(scene),
        ),
        None if webhooks.is_empty() => {}
        None => report.ok(
            "caBundle",
            format!("set on {}", counted(webhooks.len(), "webhook")),
        ),
    }
}

async fn rules(scene: &Scene<'_>, report: &mut Report) -> Option<Rules> {
    let Some(rules) = report.seen("the rules", scene.installation.rules(scene.api).await)? else {
        let detail = format!(
            "the ConfigMap {} is missing",
            scene.installation.config_map()
        );
        report.flag(Status::Fail, "rules", detail, fixes::reinstall(scene));
        return None;
    };
    match &rules {
        Ok(rules) if rules.paused => report.flag(
            Status::Warn,
            "rules",
            "paused: nothing is rewritten or healed",
            fixes::edit_rules(scene),
        ),
        Ok(rules) => report.ok("rules", format!("valid, {}", counted(rules.count, "rule"))),
        Err(error) => report.flag(
            Status::Fail,
            "rules",
            error.to_string(),
            fixes::edit_rules(scene),
        ),
    }
    rules.ok()
}

fn labels(scene: &Scene<'_>, report: &mut Report) {
    let Some(labels) = &scene.labels else { return };
    for (namespace, label) in labels {
        if let Some(typo) = label
            .as_deref()
            .filter(|label| Mode::parse(label).is_none())
        {
            let detail = format!(
                "{namespace} has {MODE_LABEL}={}, which is not rewrite, audit, enforce or skip",
                quoted(typo)
            );
            report.flag(Status::Fail, "namespaces", detail, fixes::opt_in(namespace));
        }
    }
    match (
        scene.rewriting_namespaces().count(),
        scene.question.namespace.as_deref(),
    ) {
        (0, None) => report.flag(
            Status::Warn,
            "namespaces",
            "none has opted in",
            fixes::opt_in("kube-system"),
        ),
        (0, Some(name)) => report.flag(
            Status::Warn,
            "namespaces",
            format!("{name} has not opted in"),
            fixes::opt_in(name),
        ),
        (count, _) => report.ok("namespaces", format!("{count} opted in")),
    }
}

/// Asks each replica, through the API server's proxy.
async fn in_force(scene: &Scene<'_>, rules: &Rules, report: &mut Report) {
    let pods = Collection::live_pods(Some(&scene.installation.namespace))
        .labelled(Some(&format!("app.kubernetes.io/name={NAME}")));
    let Some(replicas) = report.seen("the replicas", scene.api.list(&pods, Patient::read).await)
    else {
        return;
    };
    let port = scene.installation.flag("--admin-listen").unwrap_or("9090");
    let scrape = async |replica: &Patient| {
        scene
            .api
            .get_text(&format!(
                "{}/{}:{port}/proxy/metrics",
                pods.path(),
                replica.name()
            ))
            .await
    };
    let scrapes = join_all(
        replicas
            .iter()
            .filter(|replica| replica.is_running())
            .map(scrape),
    )
    .await;
    let scrapes: Vec<String> = scrapes
        .into_iter()
        .filter_map(|scrape| report.seen("the replicas' metrics", scrape))
        .collect();

    let current = format!("mirrorhook_rules_info{{hash=\"{}\"}} 1", rules.hash);
    match scrapes
        .iter()
        .filter(|scrape| !scrape.contains(&current))
        .count()
    {
        _ if scrapes.is_empty() => {}
        0 => report.ok(
            "in force",
            format!("on {}", counted(scrapes.len(), "replica")),
        ),
        behind => report.flag(
            Status::Fail,
            "in force",
            format!("other rules on {}", counted(behind, "replica")),
            fixes::our_logs(scene),
        ),
    }
    for host in rules.registries.keys() {
        if scrapes.iter().any(|scrape| {
            scrape.contains(&format!("mirrorhook_mirror_up{{registry=\"{host}\"}} 0"))
        }) {
            report.flag(
                Status::Warn,
                "mirrors",
                format!("{host} does not answer probes"),
                fixes::try_registry(host),
            );
        }
    }
}

async fn pull_secrets(scene: &Scene<'_>, rules: &Rules, report: &mut Report) {
    if rules
        .registries
        .values()
        .all(|registry| registry.pull_secret.is_none())
    {
        return;
    }
    let mut present = 0;
    for namespace in scene.rewriting_namespaces() {
        let needed: BTreeMap<&str, &str> = rules.pull_secrets(namespace);
        for (name, host) in needed {
            match report.seen(
                "the pull Secrets",
                scene
                    .api
                    .get::<IgnoredAny>(&Collection::core("secrets", namespace), name)
                    .await,
            ) {
                Some(Some(_)) => present += 1,
                Some(None) => report.flag(
                    Status::Fail,
                    "pull Secrets",
                    format!("{namespace} lacks {name}"),
                    fixes::create_login(namespace, name, host),
                ),
                None => return,
            }
        }
    }
    if present > 0 {
        report.ok("pull Secrets", format!("{present} present"));
    }
}
