//! The rules file, its validation, and the one decision about where an image goes.

mod compile;
mod config_map;
mod decision;
mod error;
mod file;
mod health;
mod namespaces;
mod prefix;
#[cfg(test)]
pub mod properties;
mod selector;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use compile::SHORTHAND_SOURCES;
pub use decision::{Candidate, Context, Decision, Reason};
pub use error::RulesError;
pub use file::json_schema;
pub use health::Health;
pub use prefix::Prefix;
pub use selector::Selector;

use crate::text;

/// The ConfigMap key that holds the rules.
pub const CONFIG_MAP_KEY: &str = "rules.yaml";
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// Valid rules, indexed so that a decision costs the same however many there are.
#[derive(Debug)]
pub struct Rules {
    /// By canonical `from`: a host with whole path components, `*`, or `*.suffix`.
    sources: HashMap<String, Source>,
    /// Every host that a `to` names.
    pub registries: BTreeMap<String, Registry>,
    skip_pods: Vec<selector::Selector>,
    pub paused: bool,
    /// How many rules are in force, those that `mirror` stands for included.
    pub count: usize,
    pub hash: String,
    /// What is valid but probably not meant.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Registry {
    pub pull_secret: Option<String>,
    pub probe: bool,
}

/// One `to`.
#[derive(Debug)]
pub struct Mirror {
    pub prefix: Prefix,
    pub pull_secret: Option<String>,
}

/// All that the rules say about one `from`.
#[derive(Debug, Default)]
struct Source {
    is_mirror: bool,
    rules: namespaces::ByNamespace<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    from: Arc<str>,
    rule: Arc<Rule>,
}

#[derive(Debug)]
struct Rule {
    /// Empty for `keep`.
    mirrors: Vec<Arc<Mirror>>,
    upstream: Upstream,
    flatten: bool,
    origin: error::Origin,
}

/// Where the original image stands among a rule's candidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Upstream {
    Unused,
    /// `standby`
    First,
    /// `fallback`
    Last,
}

impl Rules {
    pub fn parse(source: &str) -> Result<Self, RulesError> {
        check_size(source.len())?;
        let source = text::normalize(source);
        compile::compile(&file::parse(&source)?, text::fingerprint(&source))
    }

    /// Reads a saved file: the rules themselves, or manifests with a ConfigMap that holds them.
    pub fn from_file(bytes: &[u8]) -> Result<Self, RulesError> {
        check_size(bytes.len())?;
        let source = text::normalize(&text::decode(bytes).0);
        config_map::parse_embedded(&source).unwrap_or_else(|| Self::parse(&source))
    }

    /// Reads the value of [`CONFIG_MAP_KEY`], which may be missing.
    pub fn from_config_map(value: Option<&str>) -> Result<Self, RulesError> {
        let missing = || RulesError::unplaced(format!("the ConfigMap has no key {CONFIG_MAP_KEY}"));
        Self::parse(value.ok_or_else(missing)?)
    }

    /// An image that is rewritten in this namespace, to try the webhook with.
    pub fn sample_image(&self, namespace: &str) -> Option<String> {
        let images = self
            .sources
            .keys()
            .map(|from| format!("{}/mirrorhook-doctor:1", from.replace('*', "any.invalid")));
        images
            .filter(|image| {
                self.decide(image, self.context(namespace), &Health::default())
                    .choice()
                    .is_ok()
            })
            .min()
    }

    /// Each pull Secret that Pods of this namespace may be given, with a registry that wants it.
    pub fn pull_secrets(&self, namespace: &str) -> BTreeMap<&str, &str> {
        let rules = self
            .sources
            .values()
            .filter_map(|source| source.rules.get(namespace));
        let mirrors = rules.flat_map(|entry| &entry.rule.mirrors);
        mirrors
            .filter_map(|mirror| Some((mirror.pull_secret.as_deref()?, &*mirror.prefix.registry)))
            .collect()
    }

    pub fn from_mirror(mirror: &str) -> Result<Self, RulesError> {
        Self::parse(&format!("mirror: {}\n", serde_json::Value::from(mirror)))
            .map_err(|error| RulesError::unplaced(error.message))
    }
}

fn check_size(bytes: usize) -> Result<(), RulesError> {
    if bytes > MAX_FILE_BYTES {
        return Err(RulesError::unplaced(format!(
            "the rules are over the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )));
    }
    Ok(())
}
