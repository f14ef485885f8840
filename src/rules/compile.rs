//! Validates a rules file and builds its index.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_saphyr::Spanned;

use super::error::Origin;
use super::file::{OneOrMany, RuleSpec, RulesFile, Word, words};
use super::prefix::{Prefix, parse_source};
use super::selector::Selector;
use super::{Entry, Mirror, Registry, Rule, Rules, RulesError, Source, Upstream, namespaces};
use crate::image;
use crate::text::quoted;

pub const MAX_RULES: usize = 20_000;
/// Every `from` times every namespace, over all rules.
const MAX_ENTRIES: usize = 50_000;
const MAX_MIRRORS: usize = 16;
const MAX_SELECTORS: usize = 100;

pub const SHORTHAND_SOURCES: [&str; 6] = [
    "docker.io",
    "k8s.gcr.io",
    "registry.k8s.io",
    "quay.io",
    "gcr.io",
    "ghcr.io",
];
/// These operators compare a Pod's image with their own spec, and restart it forever if they differ.
const DEFAULT_SKIP_PODS: [&str; 2] = ["cnpg.io/cluster", "application=spilo"];

#[derive(Default)]
struct Builder {
    sources: HashMap<String, Source>,
    settings: BTreeMap<String, Registry>,
    registries: BTreeMap<String, Registry>,
    /// By their text, so that rules share them.
    mirrors: HashMap<String, Arc<Mirror>>,
    /// The first rule that sends images to each canonical name.
    targets: HashMap<String, Entry>,
    rewriting: Vec<(String, Entry)>,
    entries: usize,
    count: usize,
}

pub fn compile(file: &RulesFile, hash: String) -> Result<Rules, RulesError> {
    let mut builder = Builder {
        settings: registry_settings(file)?,
        ..Builder::default()
    };
    let written = file.rules.as_deref().unwrap_or_default();
    if let Some(extra) = written.get(MAX_RULES) {
        return Err(RulesError::at(
            extra,
            format!("over the limit of {MAX_RULES} rules"),
        ));
    }
    for spec in written {
        builder.add_written(spec)?;
    }
    match &file.mirror {
        Some(mirror) => builder.add_shorthand(mirror)?,
        None if written.is_empty() => {
            builder.add_implied("k8s.gcr.io", "registry.k8s.io", Origin::BuiltIn)?
        }
        None => {}
    }
    builder.refuse_chains()?;

    let unused = builder
        .settings
        .keys()
        .filter(|host| !builder.registries.contains_key(*host));
    let warnings = unused
        .map(|host| format!("registries: no `to` names {host}, so its settings do nothing"))
        .collect();
    let Builder {
        sources,
        registries,
        count,
        ..
    } = builder;
    let paused = file.paused.unwrap_or_default();
    Ok(Rules {
        sources,
        registries,
        skip_pods: skip_pods(file)?,
        paused,
        count,
        hash,
        warnings,
    })
}

impl Builder {
    fn add_written(&mut self, node: &Spanned<RuleSpec>) -> Result<(), RulesError> {
        let spec = &node.value;
        let origin = Origin::Written(node.referenced.into());
        let keep = spec.keep.unwrap_or_default();
        let flatten = spec.flatten.unwrap_or_default();
        let upstream = match (spec.standby, spec.fallback) {
            (Some(true), _) => Upstream::First,
            (_, Some(true)) => Upstream::Last,
            _ => Upstream::Unused,
        };
        let mirrors = match (&spec.to, keep) {
            (Some(to), false) => self.written_mirrors(to, origin)?,
            (None, true) if upstream == Upstream::Unused && !flatten => Vec::new(),
            (None, false) => {
                return Err(RulesError::at(
                    node,
                    "this rule needs `to`, or `keep: true`",
                ));
            }
            _ => {
                return Err(RulesError::at(
                    node,
                    "a rule with `keep: true` takes no `to`, `fallback`, `standby` or `flatten`",
                ));
            }
        };
        let scopes = scopes(spec)?;
        let rule = Arc::new(Rule {
            mirrors,
            upstream,
            flatten,
            origin,
        });
        self.count += 1;
        for from in non_empty(&spec.from)? {
            let names =
                parse_source(&from.value).map_err(|message| RulesError::at(&from, message))?;
            self.entries += scopes.len();
            if self.entries > MAX_ENTRIES {
                let message =
                    format!("over the limit of {MAX_ENTRIES} pairs of `from` and namespace");
                return Err(RulesError::at(&from, message));
            }
            self.insert(&names, &scopes, &rule)
                .map_err(|message| RulesError::at(&from, message))?;
        }
        Ok(())
    }

    fn written_mirrors(
        &mut self,
        to: &Spanned<OneOrMany>,
        origin: Origin,
    ) -> Result<Vec<Arc<Mirror>>, RulesError> {
        let mut mirrors: Vec<Arc<Mirror>> = Vec::new();
        for word in non_empty(to)? {
            let prefix = parse_prefix(&word)?;
            if mirrors.len() == MAX_MIRRORS {
                return Err(RulesError::at(
                    &word,
                    format!("over the limit of {MAX_MIRRORS} mirrors in one rule"),
                ));
            }
            if mirrors
                .iter()
                .any(|earlier| earlier.prefix.canonical() == prefix.canonical())
            {
                return Err(RulesError::at(
                    &word,
                    format!("{} is in this list twice; remove one", prefix.text),
                ));
            }
            mirrors.push(self.mirror(prefix, origin));
        }
        Ok(mirrors)
    }

    fn add_shorthand(&mut self, word: &Word) -> Result<(), RulesError> {
        let mirror = parse_prefix(word)?;
        let origin = Origin::Shorthand(word.referenced.into());
        for from in SHORTHAND_SOURCES {
            if self
                .sources
                .get(from)
                .is_none_or(|source| source.rules.everywhere.is_none())
            {
                self.add_implied(from, &format!("{}/{from}", mirror.text), origin)?;
            }
        }
        let keep = Arc::new(Rule {
            mirrors: Vec::new(),
            upstream: Upstream::Unused,
            flatten: false,
            origin,
        });
        for name in mirror.names() {
            let source = self.sources.entry(name.clone()).or_default();
            match &source.rules.everywhere {
                None => source.rules.insert(
                    None,
                    Entry {
                        from: name.into(),
                        rule: keep.clone(),
                    },
                ),
                Some(entry) if entry.rule.origin == origin => {
                    let message =
                        format!("{name} cannot mirror itself; add a path, such as {name}/mirror");
                    return Err(RulesError::at(word, message));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn add_implied(&mut self, from: &str, to: &str, origin: Origin) -> Result<(), RulesError> {
        let placed = |message| RulesError::in_rule(origin, message);
        let mirrors = vec![self.mirror(Prefix::parse(to).map_err(placed)?, origin)];
        self.count += 1;
        let rule = Arc::new(Rule {
            mirrors,
            upstream: Upstream::Unused,
            flatten: false,
            origin,
        });
        self.insert(&[from.into()], &[None], &rule).map_err(placed)
    }

    fn mirror(&mut self, prefix: Prefix, origin: Origin) -> Arc<Mirror> {
        // Nobody asked for the built-in rule's registry to be polled.
        let default = Registry {
            pull_secret: None,
            probe: origin != Origin::BuiltIn,
        };
        let mut registry = self
            .settings
            .get(&prefix.registry)
            .cloned()
            .unwrap_or(default);
        registry.probe &= !image::is_loopback(&prefix.registry);
        let pull_secret = registry.pull_secret.clone();
        self.registries.insert(prefix.registry.clone(), registry);
        self.mirrors
            .entry(prefix.text.clone())
            .or_insert_with(|| {
                Arc::new(Mirror {
                    prefix,
                    pull_secret,
                })
            })
            .clone()
    }

    fn insert(
        &mut self,
        names: &[String],
        scopes: &[Option<String>],
        rule: &Arc<Rule>,
    ) -> Result<(), String> {
        let entry = Entry {
            from: names.first().map_or("", String::as_str).into(),
            rule: rule.clone(),
        };
        for name in names {
            let rules = &mut self.sources.entry(name.clone()).or_default().rules;
            for scope in scopes.iter().map(Option::as_deref) {
                if let Some(rival) = rules.rival(scope, |other| Arc::ptr_eq(&other.rule, rule)) {
                    let place = scope
                        .map(|scope| format!(" in namespace {scope}"))
                        .unwrap_or_default();
                    return Err(format!(
                        "this rule and {} both match {name}{place}; merge them (`to` takes a list), or narrow one",
                        rival.rule.origin
                    ));
                }
                rules.insert(scope, entry.clone());
            }
            if rules.pattern_count() > namespaces::MAX_PATTERNS {
                return Err(format!(
                    "over the limit of {} namespace patterns for {name}",
                    namespaces::MAX_PATTERNS
                ));
            }
            if !rule.mirrors.is_empty() {
                self.rewriting.push((name.clone(), entry.clone()));
            }
        }
        for name in rule.mirrors.iter().flat_map(|mirror| mirror.prefix.names()) {
            self.sources.entry(name.clone()).or_default().is_mirror = true;
            self.targets.entry(name).or_insert_with(|| entry.clone());
        }
        Ok(())
    }

    /// A second pass must change nothing, so no rule may rewrite what another has written.
    fn refuse_chains(&self) -> Result<(), RulesError> {
        for (name, entry) in &self.rewriting {
            let target =
                super::decision::ancestors(name).find_map(|to| Some((to, self.targets.get(to)?)));
            if let Some((to, writer)) = target {
                let onward = entry
                    .rule
                    .mirrors
                    .first()
                    .map_or("", |mirror| &mirror.prefix.text);
                let message = format!(
                    "{} (from: {name}, to: {onward}) would rewrite what {} (from: {}, to: {to}) writes; \
                     send both straight to the final mirror",
                    entry.rule.origin, writer.rule.origin, writer.from
                );
                return Err(RulesError::in_rule(entry.rule.origin, message));
            }
        }
        Ok(())
    }
}

fn parse_prefix(word: &Word) -> Result<Prefix, RulesError> {
    Prefix::parse(&word.value).map_err(|message| RulesError::at(word, message))
}

fn non_empty(node: &Spanned<OneOrMany>) -> Result<Vec<Word>, RulesError> {
    Some(words(node))
        .filter(|words| !words.is_empty())
        .ok_or_else(|| RulesError::at(node, "this list is empty"))
}

/// `[None]` for a rule that holds everywhere.
fn scopes(spec: &RuleSpec) -> Result<Vec<Option<String>>, RulesError> {
    let Some(node) = &spec.namespaces else {
        return Ok(vec![None]);
    };
    let check = |word: Word| {
        if namespaces::is_valid(&word.value) {
            return Ok(Some(word.value));
        }
        let message = format!(
            "{} is no namespace; use a-z, 0-9, - and *, one name to an item",
            quoted(&word.value)
        );
        Err(RulesError::at(&word, message))
    };
    non_empty(node)?.into_iter().map(check).collect()
}

fn registry_settings(file: &RulesFile) -> Result<BTreeMap<String, Registry>, RulesError> {
    let mut settings = BTreeMap::new();
    for (host, spec) in file.registries.iter().flat_map(|list| &list.0) {
        let prefix = parse_prefix(host)?;
        if !prefix.is_bare_host() {
            return Err(RulesError::at(
                host,
                format!("`registries` takes hosts; write {}", prefix.registry),
            ));
        }
        let secret = spec.as_ref().and_then(|spec| spec.pull_secret.as_ref());
        if let Some(secret) = secret.filter(|secret| !is_object_name(&secret.value)) {
            let message = format!(
                "{} is no Secret name; use a-z, 0-9, - and . with no namespace",
                quoted(&secret.value)
            );
            return Err(RulesError::at(secret, message));
        }
        let pull_secret = secret.map(|secret| secret.value.clone());
        let probe = spec.as_ref().and_then(|spec| spec.probe).unwrap_or(true);
        if settings
            .insert(prefix.registry.clone(), Registry { pull_secret, probe })
            .is_some()
        {
            return Err(RulesError::at(
                host,
                format!("{} is listed twice; merge the two", prefix.registry),
            ));
        }
    }
    Ok(settings)
}

fn is_object_name(name: &str) -> bool {
    name.len() <= 253
        && image::is_host(name)
        && !name.contains(|c: char| c == ':' || c == '[' || c.is_ascii_uppercase())
}

fn skip_pods(file: &RulesFile) -> Result<Vec<Selector>, RulesError> {
    let Some(written) = &file.skip_pods else {
        return Ok(DEFAULT_SKIP_PODS
            .into_iter()
            .filter_map(Selector::parse)
            .collect());
    };
    if let Some(extra) = written.get(MAX_SELECTORS) {
        return Err(RulesError::at(
            extra,
            format!("over the limit of {MAX_SELECTORS} selectors"),
        ));
    }
    let parse = |word: &Word| {
        let message = || {
            format!(
                "{} is no label selector; write key, key=value or \"key in (a,b)\"",
                quoted(&word.value)
            )
        };
        Selector::parse(&word.value).ok_or_else(|| RulesError::at(word, message()))
    };
    written.iter().map(parse).collect()
}
