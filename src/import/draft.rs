//! The rules and notes so far. The rules stay valid, whatever is added.

use std::collections::HashSet;

use anyhow::ensure;
use serde_json::Value;

use super::Imported;
use crate::rules::Rules;

/// Each rule is checked together with those before it.
const MAX_RULES: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Keep,
    Rewrite { to: Vec<String>, upstream: Upstream },
}

/// When the original image is tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Upstream {
    Never,
    First,
    Last,
}

#[derive(Default)]
pub struct Draft {
    rules: String,
    attempts: usize,
    registries: String,
    notes: Vec<String>,
    noted: HashSet<String>,
}

impl Draft {
    pub fn note(&mut self, note: String) {
        if self.noted.insert(note.clone()) {
            self.notes.push(note);
        }
    }

    /// Returns whether the rule is valid, and so was added.
    pub fn add_rule(&mut self, from: &[String], action: &Action) -> anyhow::Result<bool> {
        self.attempts += 1;
        ensure!(
            self.attempts <= MAX_RULES,
            "this makes over the limit of {MAX_RULES} rules"
        );
        let rest = match action {
            Action::Keep => "keep: true".into(),
            Action::Rewrite {
                to,
                upstream: Upstream::Never,
            } => format!("to: {}", yaml(to)),
            Action::Rewrite {
                to,
                upstream: Upstream::First,
            } => format!("to: {}\n    standby: true", yaml(to)),
            Action::Rewrite {
                to,
                upstream: Upstream::Last,
            } => format!("to: {}\n    fallback: true", yaml(to)),
        };
        let rules = format!("{}  - from: {}\n    {rest}\n", self.rules, yaml(from));
        if let Err(error) = Rules::parse(&format!("rules:\n{rules}")) {
            let (from, why) = (from.join(", "), error.message);
            self.note(format!(
                "{from}: left out, because as a rule it is invalid: {why}"
            ));
            return Ok(false);
        }
        self.rules = rules;
        Ok(true)
    }

    pub fn compile(&self) -> anyhow::Result<Rules> {
        Ok(Rules::parse(&format!("rules:\n{}", self.rules))?)
    }

    pub fn add_pull_secret(&mut self, host: &str, secret: &str) {
        self.registries += &format!("  {}: {{pullSecret: {secret}}}\n", Value::from(host));
    }

    pub fn finish(mut self) -> Imported {
        let mut rules = format!("rules:\n{}", self.rules);
        if self.rules.is_empty() {
            self.note("no mirror carries over, so only the built-in rule will apply".into());
            rules = "rules: []\n".into();
        }
        if !self.registries.is_empty() {
            rules += &format!("registries:\n{}", self.registries);
        }
        Imported {
            rules,
            notes: self.notes,
        }
    }
}

fn yaml(values: &[String]) -> String {
    let quoted: Vec<String> = values
        .iter()
        .map(|value| Value::from(&**value).to_string())
        .collect();
    match quoted.as_slice() {
        [one] => one.clone(),
        _ => format!("[{}]", quoted.join(", ")),
    }
}
