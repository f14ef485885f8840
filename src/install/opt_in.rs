//! Which namespaces will be rewritten afterwards. None is added that it could harm.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use serde_json::Value;

use super::coverage::{Need, Route, Supply};
use super::current::Current;
use super::platform::Platform;
use super::survey::{Survey, Use};
use crate::cluster::Api;
use crate::doctor::self_hosted;
use crate::pod::Mode;
use crate::rules::{Decision, Rules};

pub struct Scope<'a> {
    survey: &'a Survey,
    rules: &'a Rules,
    old_rules: Option<&'a Rules>,
    all_namespaces: bool,
    had_all_namespaces: bool,
    /// Only the healer takes a Pod from a mirror that lacks its image to the fallback.
    heals: bool,
    pub to_opt_in: BTreeSet<String>,
    pub has_left_out: bool,
}

impl<'a> Scope<'a> {
    pub fn new(survey: &'a Survey, values: &Value, current: &'a Current, rules: &'a Rules) -> Self {
        let is = |pointer, wanted: bool| {
            values
                .pointer(pointer)
                .is_some_and(|value| *value == wanted)
        };
        Self {
            survey,
            rules,
            old_rules: current.rules.as_ref(),
            all_namespaces: is("/allNamespaces", true),
            had_all_namespaces: current.opts_in_all(),
            heals: !is("/healer/enabled", false),
            to_opt_in: BTreeSet::new(),
            has_left_out: false,
        }
    }

    fn mode(&self, namespace: &str) -> Mode {
        if self.to_opt_in.contains(namespace) {
            return Mode::Rewrite;
        }
        Mode::of_namespace(self.survey.label(namespace), self.all_namespaces)
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.mode(namespace).rewrites()
    }

    pub fn add_named(&mut self, namespaces: &BTreeSet<String>) -> anyhow::Result<()> {
        for namespace in namespaces {
            ensure!(
                self.survey.labels.contains_key(namespace),
                "--opt-in: there is no namespace {namespace}"
            );
            if !self.covers(namespace) {
                self.to_opt_in.insert(namespace.clone());
            }
        }
        Ok(())
    }

    /// Those with a stuck Pod that a rule covers. A label that someone has set is left as it is.
    pub fn add_stuck(&mut self, uses: &[Use<'_>]) {
        let is_autopilot = self.survey.platforms.contains(&Platform::Autopilot);
        for found in uses.iter().filter(|found| found.is_stuck()) {
            let namespace = found.namespace;
            let is_closed = self.survey.labels.get(namespace) != Some(&None)
                || (is_autopilot && namespace == "kube-system");
            if !is_closed
                && !self.covers(namespace)
                && found.decide(self.rules, Mode::Rewrite).from().is_some()
            {
                self.to_opt_in.insert(namespace.into());
            }
        }
    }

    /// A mirror whose own Pods are sent to it cannot start once they have left their node.
    pub async fn leave_out_mirrors(
        &mut self,
        api: &Api,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        for home in self_hosted::find(api, None, self.rules).await? {
            let mut pods = self.survey.pods.iter();
            if !pods.any(|pod| home.traps(pod.namespace(), &pod.pod, self.rules)) {
                continue;
            }
            let namespace = &home.namespace;
            let place = format!(
                "The mirror {} runs in {namespace} ({})",
                home.registry, home.found_in
            );
            let way_out = "a `keep` rule covers the mirror's own images";
            if self.to_opt_in.remove(namespace) {
                self.has_left_out = true;
                notes.push(format!("{place}, so that namespace is not opted in: the mirror could not start after a drain. It can be once {way_out}."));
            } else if self.covers(namespace) {
                bail!(
                    "{place}, where its own Pods would be sent to it, and could not start after a drain. See that {way_out}, \
                     or run: kubectl label --overwrite namespace {namespace} mirrorhook.io/mode=skip"
                );
            } else {
                notes.push(format!("{place}. Do not opt in that namespace, nor those of the ingress and storage that it needs."));
            }
        }
        Ok(())
    }

    /// `None` for an image that will be left alone.
    pub fn need(&self, found: &Use<'_>) -> Option<Need> {
        let mode = self.mode(found.namespace);
        if !mode.rewrites() {
            return None;
        }
        let has_original = |decision: &Decision<'_>| {
            decision
                .candidates()
                .iter()
                .any(|candidate| candidate.mirror.is_none())
        };
        let decision = found.decide(self.rules, mode);
        let route = Route::of(&found.image, &decision)?;
        let old_mode =
            Mode::of_namespace(self.survey.label(found.namespace), self.had_all_namespaces);
        let is_unchanged = match self.old_rules {
            Some(old_rules) if old_mode.rewrites() => {
                let before = found.decide(old_rules, old_mode);
                Route::of(&found.image, &before).as_ref() == Some(&route)
                    && has_original(&before) == has_original(&decision)
            }
            _ => false,
        };
        Some(Need {
            namespace: found.namespace.into(),
            route,
            falls_back: self.heals && has_original(&decision),
            is_relied_on: false,
            stuck_workloads: BTreeSet::new(),
            is_unchanged,
        })
    }

    /// Leaves out each namespace in which something that runs could no longer restart.
    pub fn leave_out_unsupplied(
        &mut self,
        needs: &[Need],
        supplies: &BTreeMap<Route, Supply>,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let mut warnings = BTreeSet::new();
        for need in needs {
            let Need {
                namespace,
                route: Route { image, .. },
                ..
            } = need;
            let (fault, is_certain) = match supplies.get(&need.route) {
                Some(Supply::Lacking(why)) => (
                    format!("the mirror lacks {image}, and it cannot be copied: {why}"),
                    true,
                ),
                Some(Supply::Unknown(why)) => (
                    format!("the mirror cannot be asked from here: {why}"),
                    false,
                ),
                _ => continue,
            };
            let way_out = "Fill the mirror, or give the rule `fallback: true`";
            if !self.covers(namespace) {
                continue;
            }
            if need.is_at_stake() && self.to_opt_in.remove(namespace) {
                self.has_left_out = true;
                notes.push(format!("{namespace} is not opted in, since what runs there might not restart: {fault}. {way_out}."));
            } else if need.is_at_stake() && is_certain {
                bail!(
                    "{namespace} has opted in, and with these rules what runs there could not restart: {fault}. {way_out}"
                );
            } else if !is_certain {
                warnings.insert(format!("Nothing is checked or copied, since {fault}."));
            } else if !need.stuck_workloads.is_empty() {
                warnings.insert(format!("Pods will stay stuck, since {fault}."));
            } else if need.falls_back {
                warnings.insert(format!(
                    "The mirror lacks {image}, so its next Pod will fall back to that name."
                ));
            } else {
                warnings.insert(format!(
                    "A Pod in {namespace} could not restart, now or afterwards, since {fault}."
                ));
            }
        }
        notes.extend(warnings);
        Ok(())
    }
}
