//! Why is this Pod not starting, and is the mirror even in use? It only reads, and makes one dry run.

mod fixes;
mod installation;
mod patient;
mod pods;
mod proof;
mod render;
mod report;

use std::collections::BTreeMap;

pub use render::render;
use report::Report;

use crate::cluster::api::ApiError;
use crate::cluster::installation::Installation;
use crate::cluster::namespaces::name_and_label;
use crate::cluster::{Api, Collection};
use crate::pod::{Mode, Policy};
use crate::rules::{Health, Rules};

pub struct Question {
    pub namespace: Option<String>,
    /// To judge Pods by, in place of the installed ones.
    pub rules: Option<Rules>,
    pub mirror: Option<String>,
}

/// What every part of the examination knows.
struct Scene<'a> {
    api: &'a Api,
    question: &'a Question,
    installation: &'a Installation,
    /// The mode labels of the namespaces in view that the webhooks select. `None` when they are hidden.
    labels: Option<BTreeMap<String, Option<String>>>,
}

impl Scene<'_> {
    fn is_installed(&self) -> bool {
        !matches!(
            (&self.installation.webhooks, &self.installation.deployment),
            (Ok(None), Ok(None) | Err(_))
        )
    }

    fn mode(&self, namespace: &str) -> Option<Mode> {
        let all_namespaces = self.installation.flag("--all-namespaces").is_some();
        let label = self.labels.as_ref()?.get(namespace);
        Some(label.map_or(Mode::Skip, |label| {
            Mode::of_namespace(label.as_deref(), all_namespaces)
        }))
    }

    fn rewriting_namespaces(&self) -> impl Iterator<Item = &str> {
        let names = self
            .labels
            .iter()
            .flat_map(|labels| labels.keys())
            .map(String::as_str);
        names.filter(|name| self.mode(name).is_some_and(Mode::rewrites))
    }

    fn policy<'p>(&self, namespace: &str, rules: &'p Rules, health: &'p Health) -> Policy<'p> {
        Policy {
            rules,
            health,
            mode: self.mode(namespace).unwrap_or(Mode::Rewrite),
        }
    }
}

pub async fn examine(api: &Api, question: Question) -> anyhow::Result<Report> {
    let installation = Installation::find(api).await?;
    let mut report = Report::default();
    let labels = report.seen(
        "the namespaces' labels",
        mode_labels(api, &question, &installation).await,
    );
    let scene = Scene {
        api,
        question: &question,
        installation: &installation,
        labels,
    };

    let installed = installation::examine(&scene, &mut report).await;
    let unknown = Rules::parse("")?;
    let rules = question.rules.as_ref().or(installed.as_ref());
    if rules.is_none() {
        report.unseen.push(
            "rules to judge Pods by, so the built-in one stands in; give --mirror or --rules"
                .into(),
        );
    }
    pods::examine(&scene, rules.unwrap_or(&unknown), &mut report).await?;
    Ok(report)
}

async fn mode_labels(
    api: &Api,
    question: &Question,
    installation: &Installation,
) -> Result<BTreeMap<String, Option<String>>, ApiError> {
    let namespaces = Collection::new("v1", "namespaces", None)
        .labelled(installation.flag("--namespace-selector"));
    let Some(name) = &question.namespace else {
        return Ok(api
            .list(&namespaces, name_and_label)
            .await?
            .into_iter()
            .collect());
    };
    match api
        .list(&namespaces.clone().named(name), name_and_label)
        .await
    {
        Ok(found) => Ok(found.into_iter().collect()),
        // Someone confined to a namespace may still get it by name.
        Err(_) => Ok(name_and_label(
            &api.get_text(&format!("{}/{name}", namespaces.path()))
                .await?,
        )
        .into_iter()
        .collect()),
    }
}
