//! Checks the namespaces: their labels, the mirrors that run in them, and their pull Secrets.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::report::Report;
use super::scene::Scene;
use super::stuck;
use crate::cluster::api::ApiError;
use crate::cluster::installation::Installation;
use crate::cluster::namespaces::name_and_label;
use crate::cluster::{Api, Collection};
use crate::pod::{MODE_LABEL, Mode};
use crate::rules::Rules;
use crate::text::quoted;

pub async fn mode_labels(
    api: &Api,
    only: Option<&str>,
    installation: &Installation,
) -> Result<BTreeMap<String, Option<String>>, ApiError> {
    let selector = installation.flag("--namespace-selector");
    let namespaces = Collection::new("v1", "namespaces", None).labelled(selector);
    let Some(name) = only else {
        return Ok(api
            .list(&namespaces, name_and_label)
            .await?
            .into_iter()
            .collect());
    };
    if let Ok(found) = api
        .list(&namespaces.clone().named(name), name_and_label)
        .await
    {
        return Ok(found.into_iter().collect());
    }
    // Someone confined to a namespace may still get it by name.
    let json = api
        .get_text(&format!("{}/{name}", namespaces.path()))
        .await?;
    Ok(name_and_label(&json).into_iter().collect())
}

pub fn examine(scene: &Scene, only: Option<&str>, report: &mut Report) {
    let Some(labels) = &scene.labels else { return };
    for (namespace, label) in labels {
        let Some(typo) = label
            .as_deref()
            .filter(|label| Mode::parse(label).is_none())
        else {
            continue;
        };
        let detail = format!(
            "{namespace} has {MODE_LABEL}={}, which is not rewrite, audit, enforce or skip",
            quoted(typo)
        );
        // `enforce` has a preflight of its own, so a slip of it gets the mode that denies nothing.
        let is_near =
            |mode: &Mode| strsim::damerau_levenshtein(&typo.to_lowercase(), mode.as_str()) <= 2;
        let fix = match [Mode::Skip, Mode::Audit].into_iter().find(is_near) {
            Some(mode) => scene.label(namespace, mode),
            None => stuck::opt_in(scene, namespace, false)
                .map_or_else(|_| scene.label(namespace, Mode::Skip), |remedy| remedy.fix),
        };
        report.fail("namespaces", detail, fix);
    }

    let opted_in = scene.rewriting_namespaces().count();
    if opted_in > 0 {
        report.ok("namespaces", format!("{opted_in} opted in"));
    } else {
        let namespace = only.unwrap_or("kube-system");
        let detail = match (only, scene.mode(namespace)) {
            (None, _) => "none has opted in".into(),
            (_, Some(Mode::Audit)) => format!("{namespace} is in audit mode, which only reports"),
            _ => format!("{namespace} has not opted in"),
        };
        match stuck::opt_in(scene, namespace, false) {
            Ok(remedy) => report.warn("namespaces", detail, remedy.fix),
            Err(_) => report.ok("namespaces", detail),
        }
    }

    for home in scene
        .traps
        .iter()
        .filter(|home| !scene.is_opted_out(&home.namespace))
    {
        let detail = format!(
            "{} runs in {} ({}), which has opted in. Its Pods are sent to itself, and cannot start after a drain. \
             Opt the namespace out, or add a `keep` rule for the mirror's images",
            home.registry, home.namespace, home.found_in
        );
        report.fail(
            "own mirror",
            detail,
            scene.label(&home.namespace, Mode::Skip),
        );
    }
}

pub async fn examine_pull_secrets(api: &Api, scene: &Scene, rules: &Rules, report: &mut Report) {
    let mut present = 0;
    for namespace in scene.rewriting_namespaces() {
        for (name, host) in rules.pull_secrets(namespace) {
            let found = api
                .get::<IgnoredAny>(&Collection::core("secrets", namespace), name)
                .await;
            match report.seen("the pull Secrets", found) {
                Some(Some(_)) => present += 1,
                Some(None) => {
                    let source = scene.source_of_secret(namespace, name);
                    report.fail(
                        "pull Secrets",
                        format!("{namespace} lacks {name}"),
                        scene.create_login(source, name, host),
                    );
                }
                None => return,
            }
        }
    }
    if present > 0 {
        report.ok("pull Secrets", format!("{present} present"));
    }
}
