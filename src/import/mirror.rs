//! Turns one entry of `mirrors` into rules.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use super::draft::{Action, Draft, Upstream};
use super::endpoint::Endpoint;
use super::rewrites::{Rewrite, Swap};
use super::{note_unknown_keys, section};
use crate::image::DOCKER_HUB;
use crate::manifest::tree::Node;
use crate::rules::Prefix;
use crate::text::quoted;

pub const ANY_HOST: &str = "*";

#[derive(Clone, Copy)]
pub struct Settings {
    pub falls_back: bool,
    /// Whether a `"*"` rule would take the images that get no rule of their own.
    pub has_wildcard: bool,
}

pub struct Mirror<'d> {
    /// The entry's key, for notes.
    name: String,
    endpoints: Vec<Endpoint>,
    rewrites: Vec<Rewrite<'d>>,
    settings: Settings,
}

impl<'d> Mirror<'d> {
    pub fn read(
        name: &str,
        entry: Node<'d>,
        settings: Settings,
        draft: &mut Draft,
    ) -> anyhow::Result<Self> {
        ensure!(
            entry.is_map() || entry.is_null(),
            "line {}: a mirror must be a map with `endpoint`",
            entry.line()
        );
        note_unknown_keys(entry, &["endpoint", "rewrite"], draft);
        let mut endpoints = Vec::new();
        let urls = entry
            .get("endpoint")
            .into_iter()
            .flat_map(|list| list.items().chain([list]));
        for url in urls.filter_map(Node::text).take(super::MAX_ENTRIES) {
            match Endpoint::parse(url) {
                Ok(endpoint) => {
                    note_node_settings(&endpoint, draft);
                    endpoints.push(endpoint);
                }
                Err(why) => draft.note(format!("{name}: {why}")),
            }
        }
        let rewrites = section(entry, "rewrite")?.into_iter();
        let rewrites =
            rewrites.map(|(pattern, to)| Rewrite::new(pattern, to.text().unwrap_or_default()));
        Ok(Self {
            name: name.into(),
            endpoints,
            rewrites: rewrites.collect(),
            settings,
        })
    }

    /// Hosts that come out alike share a rule.
    pub fn add_rules(&self, hosts: &[String], draft: &mut Draft) -> anyhow::Result<()> {
        let mut narrow: BTreeMap<(String, Action), Vec<String>> = BTreeMap::new();
        let mut whole: BTreeMap<&str, Action> = BTreeMap::new();
        for host in hosts {
            for swap in self.swaps(host, draft) {
                let action = self.action(host, &swap, draft);
                if swap.from.is_empty() {
                    whole.insert(host, action);
                } else if host != ANY_HOST {
                    narrow
                        .entry((swap.from, action))
                        .or_default()
                        .push(host.clone());
                }
            }
        }
        for ((path, action), hosts) in narrow {
            let from: Vec<String> = hosts.iter().map(|host| format!("{host}{path}")).collect();
            if !draft.add_rule(&from, &action)? {
                for host in &hosts {
                    whole.remove(&**host);
                }
                self.note_no_whole_rule(draft);
            }
        }
        self.add_whole_rules(hosts, whole, draft)
    }

    fn add_whole_rules(
        &self,
        hosts: &[String],
        mut whole: BTreeMap<&str, Action>,
        draft: &mut Draft,
    ) -> anyhow::Result<()> {
        let of_any_host = whole
            .remove(ANY_HOST)
            .filter(|action| *action != Action::Keep);
        let mut shared: BTreeMap<Action, Vec<String>> = BTreeMap::new();
        for host in hosts.iter().filter(|host| *host != ANY_HOST) {
            let action = whole.remove(&**host).unwrap_or(Action::Keep);
            shared.entry(action).or_default().push(host.clone());
        }
        let mut kept = shared.remove(&Action::Keep).unwrap_or_default();
        for (action, hosts) in shared {
            if !draft.add_rule(&hosts, &action)? {
                kept.extend(hosts);
            }
        }
        if !kept.is_empty() && (self.settings.has_wildcard || of_any_host.is_some()) {
            draft.add_rule(&kept, &Action::Keep)?;
        }
        if let Some(action) = of_any_host {
            draft.add_rule(&[ANY_HOST.into()], &action)?;
            draft.note(
                "\"*\": the big public registries keep their paths, but images of any other get their host first \
                 (MIRROR/nvcr.io/a/b); add such a host to the list to keep its paths, or copy with `mirrorhook sync`"
                    .into(),
            );
        }
        Ok(())
    }

    /// What becomes of a host's paths. Names that no rewrite matches stay as they are, if all rewrites carry over.
    fn swaps(&self, host: &str, draft: &mut Draft) -> Vec<Swap> {
        let name = &self.name;
        let mut by_from: BTreeMap<String, String> = BTreeMap::new();
        let mut are_all_understood = true;
        for rewrite in &self.rewrites {
            let pattern = quoted(rewrite.pattern);
            let swaps = match rewrite.as_swaps(host, &self.rewrites) {
                Ok(swaps) => swaps,
                Err(why) => {
                    draft.note(format!(
                        "{name}: the rewrite {pattern} is left out, because {why}; write a rule for each repository it covers"
                    ));
                    are_all_understood = false;
                    continue;
                }
            };
            if rewrite.is_unanchored() {
                draft.note(format!("{name}: the rewrite {pattern} has no ^, and carries over only for the start of a name"));
            }
            if swaps.len() > 1 {
                draft.note(format!(
                    "{name}: the rewrite {pattern} becomes a rule for each of its alternatives"
                ));
            }
            for Swap { from, to } in swaps {
                by_from.entry(from).or_insert(to);
            }
        }
        let overlaps = |from: &String| {
            from.match_indices('/').any(|(end, _)| {
                from.get(..end)
                    .is_some_and(|outer| by_from.contains_key(outer))
            })
        };
        if by_from.keys().any(overlaps) {
            draft.note(format!("{name}: k3s tries overlapping rewrites in no set order; now the narrowest one holds"));
        }
        if are_all_understood {
            by_from.entry(String::new()).or_default();
        } else if by_from.get("").is_none_or(String::is_empty) {
            // It would send the names of the rewrite that was left out to where the mirror has nothing.
            by_from.remove("");
            self.note_no_whole_rule(draft);
        }
        // On Docker Hub, a rule from a user's name covers the official image of that name too.
        let is_covered = |from: &str, to: &String| {
            let user = from
                .strip_prefix("/library")
                .filter(|user| user.matches('/').count() == 1);
            host == DOCKER_HUB && user.is_some_and(|user| by_from.get(user) == Some(to))
        };
        let swaps = by_from.iter().filter(|(from, to)| !is_covered(from, to));
        swaps
            .map(|(from, to)| Swap {
                from: from.clone(),
                to: to.clone(),
            })
            .collect()
    }

    fn note_no_whole_rule(&self, draft: &mut Draft) {
        draft.note(format!(
            "{}: since a rewrite is left out, no rule covers the whole registry, and its other images keep their names",
            self.name
        ));
    }

    fn action(&self, host: &str, swap: &Swap, draft: &mut Draft) -> Action {
        let name = &self.name;
        let original = format!("{host}{}", swap.from);
        // Rewrites beside the registry's own address alone can mean nothing else.
        let rewrites_default = self.endpoints.len() == 1;
        let mut upstream = if self.settings.falls_back {
            Upstream::Last
        } else {
            Upstream::Never
        };
        let mut mirrors_before_upstream = None;
        let mut seen = BTreeSet::new();
        let mut to = Vec::new();
        for endpoint in &self.endpoints {
            let target = format!("{}{}", endpoint.prefix.text, swap.to);
            let canonical =
                Prefix::parse(&target).map_or_else(|_| target.clone(), |prefix| prefix.canonical());
            let is_default = endpoint.is_default_of(host);
            if canonical == original || (is_default && !rewrites_default) {
                mirrors_before_upstream = mirrors_before_upstream.or(Some(to.len()));
            } else if seen.insert(canonical) {
                to.push(target);
                if is_default {
                    draft.note(format!("{name}: today's k3s ignores rewrites for the registry's own address, but they carry over"));
                } else if endpoint.prefix.registry != host {
                    draft.note("a rewritten image sends no ?ns=UPSTREAM; if a mirror picks its upstream by that, give each `to` its own path".into());
                }
            }
        }
        if to.is_empty() {
            if self.endpoints.is_empty() || self.rewrites.is_empty() {
                draft.note(format!(
                    "{name}: no endpoint is another registry, so its images keep their names"
                ));
            }
            return Action::Keep;
        }
        match mirrors_before_upstream {
            None => {}
            Some(0) => upstream = Upstream::First,
            Some(count) => {
                upstream = Upstream::Last;
                if count < to.len() {
                    draft.note(format!(
                        "{name}: the upstream comes before a mirror, and will now be tried last"
                    ));
                }
            }
        }
        Action::Rewrite { to, upstream }
    }
}

fn note_node_settings(endpoint: &Endpoint, draft: &mut Draft) {
    let host = endpoint.prefix.text.split('/').next().unwrap_or_default();
    if endpoint.is_plain_http {
        draft.note(format!(
            "{host}: plain HTTP is a node setting; keep a `mirrors` entry for it with the endpoint http://{host}"
        ));
    }
    if endpoint.has_login {
        draft.note(format!(
            "{host}: the login in its URL is left out; put it in a pull Secret and name that under `registries`"
        ));
    }
}
