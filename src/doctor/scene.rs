//! What is known of the cluster as a whole. Judging needs nothing else, and does no I/O.

use std::collections::BTreeMap;

use super::observed::ObservedPod;
use super::self_hosted::Home;
use crate::cluster::NAME;
use crate::cluster::installation::Installation;
use crate::pod::{Mode, Pod, Policy};
use crate::rules::{Health, Rules, Selector};

/// The user's own flags as shell words, each after a space, so that a fix acts where the doctor looked.
#[derive(Clone, Default)]
pub struct Flags {
    /// `--context` and `--kubeconfig`
    pub cluster: String,
    /// `--ca-file` and `--plain-http`
    pub registry: String,
    /// `--mirror` or `--rules`
    pub rules: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Installed {
    #[default]
    No,
    /// As a Helm release of its own, which `mirrorhook install` can change.
    AsRelease,
    Otherwise,
}

#[derive(Default)]
pub struct Scene {
    pub flags: Flags,
    pub installed: Installed,
    pub installed_at: Option<String>,
    pub our_namespace: String,
    pub config_map: String,
    pub copied_secrets: Vec<String>,
    pub all_namespaces: bool,
    pub pod_selector: Option<Selector>,
    /// The mode labels of the namespaces in view that the webhooks select. `None` when they are hidden.
    pub labels: Option<BTreeMap<String, Option<String>>>,
    /// The mirrors in the cluster whose Pods the rules would send to themselves.
    pub traps: Vec<Home>,
    /// A check has failed, so a new Pod may not get what the rules promise.
    pub is_broken: bool,
}

impl Scene {
    pub fn of(installation: &Installation, flags: Flags) -> Self {
        let installed = match (&installation.webhooks, &installation.deployment) {
            (Ok(None), Ok(None) | Err(_)) => Installed::No,
            (_, Ok(Some(_))) if installation.release().is_none() => Installed::Otherwise,
            _ => Installed::AsRelease,
        };
        let webhooks = installation.webhooks.iter().flatten().next();
        Self {
            flags,
            installed,
            installed_at: webhooks.and_then(|known| known.metadata.creation_timestamp.clone()),
            our_namespace: installation.namespace.clone(),
            config_map: installation.config_map().into(),
            copied_secrets: installation
                .flags("--copy-pull-secret")
                .map(String::from)
                .collect(),
            all_namespaces: installation.flag("--all-namespaces").is_some(),
            pod_selector: installation
                .flag("--pod-selector")
                .and_then(Selector::parse),
            ..Self::default()
        }
    }

    /// `None` when the labels are hidden.
    pub fn mode(&self, namespace: &str) -> Option<Mode> {
        Some(match self.labels.as_ref()?.get(namespace) {
            Some(label) => Mode::of_namespace(label.as_deref(), self.all_namespaces),
            None => Mode::Skip,
        })
    }

    pub fn is_opted_out(&self, namespace: &str) -> bool {
        self.mode(namespace).is_some_and(|mode| !mode.rewrites())
    }

    /// Whether the chart's `namespaceSelector` leaves it out, whatever its mode.
    pub fn is_unselected(&self, namespace: &str) -> bool {
        self.labels
            .as_ref()
            .is_some_and(|labels| !labels.contains_key(namespace))
    }

    pub fn rewriting_namespaces(&self) -> impl Iterator<Item = &str> {
        let names = self
            .labels
            .iter()
            .flat_map(BTreeMap::keys)
            .map(String::as_str);
        names.filter(|name| !self.is_opted_out(name))
    }

    pub fn policy<'p>(&self, namespace: &str, rules: &'p Rules, health: &'p Health) -> Policy<'p> {
        Policy {
            rules,
            health,
            mode: self.mode(namespace).unwrap_or(Mode::Rewrite),
        }
    }

    /// Whether the chart's `objectSelector` lets the webhook see it.
    pub fn selects(&self, pod: &Pod) -> bool {
        let label = |key: &str| pod.metadata.as_ref()?.label(key);
        self.pod_selector
            .as_ref()
            .is_none_or(|selector| selector.matches(&label))
    }

    pub fn is_ours(&self, pod: &ObservedPod) -> bool {
        let name = pod.metadata().label("app.kubernetes.io/name");
        pod.namespace() == self.our_namespace && name == Some(NAME)
    }

    pub fn trap(&self, namespace: &str) -> Option<&Home> {
        self.traps.iter().find(|home| home.namespace == namespace)
    }
}
