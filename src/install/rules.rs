//! Writes the rules into the chart's values, and keeps those that the user wrote.

use anyhow::Context;
use serde_json::{Value, json};

use super::values::{flow, list, set, text};
use crate::doctor::layout::Layout;
use crate::rules::{CONFIG_MAP_KEY, Prefix, Rules, SHORTHAND_SOURCES};

/// The values that the chart copies into its ConfigMap.
const KEYS: [&str; 5] = ["mirror", "rules", "registries", "skipPods", "paused"];

pub enum NewRules {
    Keep,
    Mirror(String),
    /// The keys of a rules file.
    File(Value),
}

impl NewRules {
    /// Takes valid rules, or manifests with a ConfigMap that holds them.
    pub fn from_file(source: &str) -> anyhow::Result<Self> {
        let documents: Vec<Value> = serde_saphyr::from_str_multiple(source)?;
        Ok(Self::File(match in_config_map(&documents) {
            Some(rules) => serde_saphyr::from_str(rules)?,
            None => documents.into_iter().next().unwrap_or_default(),
        }))
    }
}

pub fn in_config_map(objects: &[Value]) -> Option<&str> {
    objects
        .iter()
        .find_map(|object| object.get("data")?.get(CONFIG_MAP_KEY)?.as_str())
}

pub fn compile(values: &Value) -> anyhow::Result<Rules> {
    let mut rules = json!({});
    replace(&mut rules, values);
    Rules::parse(&rules.to_string())
        .map_err(|error| anyhow::anyhow!(error.message))
        .context("the rules would not be valid")
}

/// Takes all five keys from `rules`, so that none is left over from before.
pub fn replace(values: &mut Value, rules: &Value) {
    for key in KEYS {
        match rules
            .get(key)
            .filter(|value| !value.is_null() && *value != "")
        {
            Some(value) => set(values, &[key], value.clone()),
            None => drop(values.as_object_mut().and_then(|map| map.remove(key))),
        }
    }
}

/// A file need not name the pull Secrets that an earlier run has arranged.
pub fn replace_but_keep_logins(values: &mut Value, file: &Value) {
    let earlier = values.get("registries").cloned().unwrap_or_default();
    replace(values, file);
    let hosts = compile(values)
        .map(|rules| rules.registries)
        .unwrap_or_default();
    for (host, _) in hosts
        .iter()
        .filter(|(_, registry)| registry.pull_secret.is_none())
    {
        if let Some(secret) = earlier
            .get(host)
            .and_then(|settings| settings.get("pullSecret"))
        {
            set(values, &["registries", host, "pullSecret"], secret.clone());
        }
    }
}

/// Without a pasted scheme or trailing slash. Empty when there is none.
pub fn mirror(values: &Value) -> String {
    Prefix::parse(text(values, "/mirror"))
        .map(|prefix| prefix.text)
        .unwrap_or_default()
}

/// The fallback lets a tag pull that is newer than the mirror's last filling.
fn rule(layout: &Layout) -> Value {
    json!({"from": layout.from, "to": layout.to, "fallback": true})
}

/// Whether an earlier run wrote it for this mirror.
fn is_generated(candidate: &Value, mirror: &str) -> bool {
    let host = text(candidate, "/from")
        .split('/')
        .next()
        .unwrap_or_default();
    Layout::all(mirror, host)
        .iter()
        .any(|layout| rule(layout) == *candidate)
}

fn sources(rule: &Value) -> Vec<Value> {
    match rule.get("from") {
        Some(Value::Array(many)) => many.clone(),
        one => one.cloned().into_iter().collect(),
    }
}

fn is_for(rule: &Value, from: &str) -> bool {
    let is_same = |source: &Value| {
        let written = source.as_str().unwrap_or_default();
        Prefix::parse(written).is_ok_and(|prefix| prefix.canonical() == from)
    };
    rule.get("namespaces").is_none() && sources(rule).iter().any(is_same)
}

/// `served` are the layouts that the mirror was seen to have. `unruled` are further hosts that need a rule.
pub fn set_mirror(values: &mut Value, new: &str, served: &[Layout], unruled: &[String]) {
    let old = mirror(values);
    let mut rules = list(values, "rules");
    let mut hosts: Vec<&str> = unruled.iter().map(String::as_str).collect();
    if old != new {
        rules.retain(|rule| !is_generated(rule, &old));
        hosts.splice(..0, SHORTHAND_SOURCES);
    }
    for host in hosts {
        if !rules.iter().any(|rule| is_for(rule, host)) {
            rules.push(rule(&Layout::by_host(new, host)));
        }
    }
    for layout in served {
        match rules.iter_mut().find(|rule| is_for(rule, &layout.from)) {
            Some(earlier) if is_generated(earlier, new) => *earlier = rule(layout),
            None if *layout != Layout::by_host(new, &layout.from) => rules.push(rule(layout)),
            _ => {}
        }
    }
    set(values, &["mirror"], new);
    if !rules.is_empty() {
        set(values, &["rules"], rules);
    }
}

/// Returns the rules that it takes a `from` away from.
pub fn add(values: &mut Value, new: &Value) -> Vec<String> {
    let mut earlier = list(values, "rules");
    if earlier.contains(new) {
        return Vec::new();
    }
    // The built-in rule holds only while there is no other.
    if earlier.is_empty() && mirror(values).is_empty() {
        earlier.push(json!({"from": "k8s.gcr.io", "to": "registry.k8s.io"}));
    }
    let mut rules = Vec::new();
    let mut replaced = Vec::new();
    for mut rule in earlier {
        let mut remaining = sources(&rule);
        remaining.retain(|source| !sources(new).contains(source));
        if rule.get("namespaces") == new.get("namespaces") && remaining != sources(&rule) {
            replaced.push(flow(&rule));
            if remaining.is_empty() {
                continue;
            }
            set(&mut rule, &["from"], remaining);
        }
        rules.push(rule);
    }
    rules.push(new.clone());
    set(values, &["rules"], rules);
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{Context, Health};

    fn route(values: &Value, image: &str) -> Vec<String> {
        let rules = compile(values).unwrap();
        let decision = rules.decide(image, Context::plain("a"), &Health::default());
        decision
            .candidates()
            .iter()
            .map(|candidate| candidate.image.clone())
            .collect()
    }

    #[test]
    fn a_new_mirror_replaces_our_rules_and_keeps_the_users() {
        let mut values = json!({"rules": [{"from": ["index.docker.io"], "to": "hub.test"}]});
        let flat = Layout {
            from: "quay.io".into(),
            to: "m.test".into(),
        };
        set_mirror(&mut values, "m.test", &[flat], &["r.test:5000".into()]);
        assert_eq!(route(&values, "quay.io/a:1"), ["m.test/a:1", "quay.io/a:1"]);
        assert_eq!(route(&values, "r.test:5000/a")[0], "m.test/r.test-5000/a");

        let before = values.clone();
        set_mirror(&mut values, "m.test", &[], &[]);
        assert_eq!(values, before);

        set_mirror(&mut values, "n.test/x", &[], &[]);
        assert_eq!(route(&values, "quay.io/a:1")[0], "n.test/x/quay.io/a:1");
        assert_eq!(route(&values, "nginx"), ["hub.test/library/nginx"]);
        assert!(!values.to_string().contains("m.test"));
    }

    #[test]
    fn an_added_rule_takes_over_its_own_from_and_no_other() {
        let mut values = json!({});
        add(
            &mut values,
            &json!({"from": ["a.test", "b.test"], "to": "m.test/old"}),
        );
        let replaced = add(&mut values, &json!({"from": "a.test", "to": "m.test/new"}));
        assert_eq!(replaced, ["{from: [a.test, b.test], to: m.test/old}"]);
        assert_eq!(route(&values, "a.test/x"), ["m.test/new/x"]);
        assert_eq!(route(&values, "b.test/x"), ["m.test/old/x"]);
        assert_eq!(route(&values, "k8s.gcr.io/x"), ["registry.k8s.io/x"]);
    }
}
