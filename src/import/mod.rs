//! Turns a k3s or RKE2 `registries.yaml` into rules.

mod rewrites;

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::Value;

use crate::image::canonical_host;
use crate::manifest::tree::{Node, for_each_document};
use crate::rules::{Prefix, Rules, SHORTHAND_SOURCES};
use crate::text::{quoted, shell_word};

const MAX_ENTRIES: usize = 500;

#[derive(Default)]
pub struct Imported {
    pub rules: String,
    /// What does not carry over, and what to do about it.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Importer {
    falls_back: bool,
    rules: String,
    registries: String,
    notes: Vec<String>,
}

pub fn k3s(source: &str, falls_back: bool) -> anyhow::Result<Imported> {
    let mut importer = Importer {
        falls_back,
        ..Importer::default()
    };
    let mut documents = 0;
    for_each_document(source, |root| {
        documents += usize::from(!root.is_null());
        ensure!(
            root.is_null() || documents == 1,
            "line {}: a registries.yaml is one YAML document",
            root.line()
        );
        if root.is_null() {
            Ok(())
        } else {
            importer.read(root)
        }
    })?;
    let Importer {
        rules,
        registries,
        mut notes,
        ..
    } = importer;
    if rules.is_empty() {
        notes.push("no mirror carries over, so only the built-in rule will apply".into());
    }
    let section = |name: &str, body: String| {
        if body.is_empty() {
            body
        } else {
            format!("{name}:\n{body}")
        }
    };
    let rules = if rules.is_empty() {
        "rules: []\n".into()
    } else {
        section("rules", rules)
    };
    Ok(Imported {
        rules: rules + &section("registries", registries),
        notes,
    })
}

/// The entries of a section, which may be absent or null.
fn section<'d>(parent: Node<'d>, key: &str) -> anyhow::Result<Vec<(&'d str, Node<'d>)>> {
    let Some(node) = parent.get(key).filter(|node| !node.is_null()) else {
        return Ok(Vec::new());
    };
    ensure!(node.is_map(), "line {}: `{key}` must be a map", node.line());
    let (entries, mut seen) = (node.entries(), BTreeSet::new());
    ensure!(
        entries.len() <= MAX_ENTRIES,
        "line {}: `{key}` is over the limit of {MAX_ENTRIES} entries",
        node.line()
    );
    let mut last_of_each: Vec<_> = entries
        .into_iter()
        .rev()
        .filter(|(key, _)| seen.insert(*key))
        .collect();
    last_of_each.reverse();
    Ok(last_of_each)
}

fn yaml(values: &[String]) -> String {
    let quoted: Vec<String> = values
        .iter()
        .map(|value| Value::from(&**value).to_string())
        .collect();
    if let [one] = &quoted[..] {
        one.clone()
    } else {
        format!("[{}]", quoted.join(", "))
    }
}

/// A URL may hold a login, which must not be printed.
fn without_login(url: &str) -> &str {
    let rest = url
        .trim()
        .split_once("://")
        .map_or(url.trim(), |(_, rest)| rest);
    rest.rsplit_once('@')
        .map_or(rest, |(_, rest)| rest)
        .split(['?', '#'])
        .next()
        .unwrap_or_default()
}

impl Importer {
    fn note(&mut self, note: String) {
        self.notes
            .extend(Some(note).filter(|note| !self.notes.contains(note)));
    }

    fn note_unknown_keys(&mut self, map: Node<'_>, known: &[&str]) {
        for (_, value) in map
            .entries()
            .into_iter()
            .filter(|(key, _)| !known.contains(key))
        {
            self.note(format!(
                "line {}: this key is passed over; the keys here are {}",
                value.line(),
                known.join(", ")
            ));
        }
    }

    fn read(&mut self, root: Node<'_>) -> anyhow::Result<()> {
        let known = ["mirrors", "configs", "auths"];
        let is_registries_file = root.is_map()
            && (root.entries().is_empty() || known.iter().any(|key| root.get(key).is_some()));
        ensure!(
            is_registries_file,
            "line {}: not a registries.yaml, which has `mirrors` or `configs`",
            root.line()
        );
        self.note_unknown_keys(root, &known);
        let mirrors = section(root, "mirrors")?;
        let wildcard = mirrors
            .iter()
            .find(|(host, _)| *host == "*")
            .map(|(_, entry)| *entry);
        let mut unlisted: Vec<String> = SHORTHAND_SOURCES.map(String::from).into();
        for (host, entry) in mirrors.iter().filter(|(host, _)| *host != "*") {
            let host = canonical_host(without_login(host).trim_end_matches('/')).into_owned();
            unlisted.retain(|name| *name != host);
            self.convert(&[host], *entry, wildcard.is_some())?;
        }
        if let Some(entry) = wildcard {
            unlisted.push("*".into());
            self.convert(&unlisted, entry, false)?;
        }
        let used = Rules::parse(&format!("rules:\n{}", self.rules))?.registries;
        let configs = section(root, "configs")?;
        for (host, _) in configs
            .iter()
            .filter(|(_, entry)| entry.get("tls").is_some_and(|tls| !tls.is_null()))
        {
            self.note(format!(
                "{}: TLS settings belong to the nodes; keep them in registries.yaml",
                without_login(host)
            ));
        }
        let logins = configs
            .into_iter()
            .filter_map(|(host, entry)| Some((host, entry.get("auth")?)))
            .chain(section(root, "auths")?);
        let hosts = logins
            .filter(|(_, login)| !login.is_null())
            .map(|(host, _)| canonical_host(without_login(host).trim_end_matches('/')));
        hosts
            .collect::<BTreeSet<_>>()
            .iter()
            .for_each(|host| self.convert_login(host, used.contains_key(&**host)));
        Ok(())
    }

    fn convert(
        &mut self,
        hosts: &[String],
        entry: Node<'_>,
        has_wildcard: bool,
    ) -> anyhow::Result<()> {
        ensure!(
            entry.is_map() || entry.is_null(),
            "line {}: a mirror must be a map with `endpoint`",
            entry.line()
        );
        self.note_unknown_keys(entry, &["endpoint", "rewrite"]);
        let name = hosts.last().cloned().unwrap_or_default();
        let (endpoints, lists_upstream) = self.endpoints(&name, entry);
        if endpoints.is_empty() {
            self.note(format!(
                "{name}: no endpoint is another registry, so its images keep their names"
            ));
            if has_wildcard {
                self.add_rule(hosts, "    keep: true\n");
            }
            return Ok(());
        }
        let mut moves = std::collections::BTreeMap::from([(String::new(), String::new())]);
        for (pattern, replacement) in section(entry, "rewrite")? {
            let Some(change) =
                rewrites::as_prefixes(pattern, replacement.text().unwrap_or_default())
            else {
                self.note(format!("{name}: the rewrite {} does not just swap a path prefix; write a rule for each repository it covers", quoted(pattern)));
                continue;
            };
            if !change.is_anchored {
                self.note(format!(
                    "{name}: the rewrite {} has no ^, and carries over only for the start of a name",
                    quoted(pattern)
                ));
            }
            moves.insert(change.from, change.to);
        }
        let fallback = if self.falls_back || lists_upstream {
            "    fallback: true\n"
        } else {
            ""
        };
        let (any, named): (Vec<&String>, Vec<&String>) =
            hosts.iter().partition(|host| *host == "*");
        for (from, to) in &moves {
            let targets: Vec<String> = endpoints
                .iter()
                .map(|endpoint| format!("{endpoint}{to}"))
                .collect();
            let rest = format!("    to: {}\n{fallback}", yaml(&targets));
            self.add_rule(
                &named
                    .iter()
                    .map(|host| format!("{host}{from}"))
                    .collect::<Vec<_>>(),
                &rest,
            );
            if !any.is_empty() && from.is_empty() {
                self.add_rule(&["*".into()], &rest);
                self.note("\"*\": the big public registries keep their paths, but images of any other get their host first \
                     (MIRROR/nvcr.io/a/b); add such a host to the list to keep its paths, or copy with `mirrorhook sync`".into());
            }
        }
        Ok(())
    }

    /// As prefixes, and whether the upstream itself is among them.
    fn endpoints(&mut self, name: &str, entry: Node<'_>) -> (Vec<String>, bool) {
        let (mut prefixes, mut lists_upstream) = (Vec::new(), false);
        let nodes = entry
            .get("endpoint")
            .into_iter()
            .flat_map(|list| list.items().chain([list]));
        for url in nodes.filter_map(Node::text) {
            let address = without_login(url).trim_end_matches('/');
            let (host, path) = address.split_once('/').unwrap_or((address, "v2"));
            let below_api = path
                .strip_prefix("v2")
                .filter(|rest| rest.is_empty() || rest.starts_with('/'));
            let Some(prefix) =
                below_api.and_then(|rest| Prefix::parse(&format!("{host}{rest}")).ok())
            else {
                self.note(format!("{name}: the endpoint {} cannot be written as an image name; use an address that serves /v2/ at its root", quoted(address)));
                continue;
            };
            if url.trim().starts_with("http://") {
                self.note(format!("{host}: plain HTTP is a node setting; keep a `mirrors` entry for it with the endpoint http://{host}"));
            }
            if url.contains('@') {
                self.note(format!(
                    "{host}: the login in its URL is left out; put it in a pull Secret and name that under `registries`"
                ));
            }
            if prefix.canonical() == name {
                lists_upstream = true;
            } else if !prefixes.contains(&prefix.text) {
                if lists_upstream {
                    self.note(format!(
                        "{name}: the upstream comes before a mirror, and will now be tried last"
                    ));
                }
                prefixes.push(prefix.text);
                self.note("a rewritten image sends no ?ns=UPSTREAM; if a mirror picks its upstream by that, give each `to` its own path".into());
            }
        }
        (prefixes, lists_upstream)
    }

    /// Keeps the output valid, whatever the input holds.
    fn add_rule(&mut self, from: &[String], rest: &str) {
        if from.is_empty() {
            return;
        }
        let rules = format!("{}  - from: {}\n{rest}", self.rules, yaml(from));
        match Rules::parse(&format!("rules:\n{rules}")) {
            Ok(_) => self.rules = rules,
            Err(error) => self.note(format!(
                "{}: left out, because as a rule it is invalid: {}",
                from.join(", "),
                error.message
            )),
        }
    }

    fn convert_login(&mut self, host: &str, is_mirror: bool) {
        if !is_mirror {
            return self.note(format!(
                "{host}: no rule sends images there; keep its login in registries.yaml"
            ));
        }
        let words: Vec<&str> = host
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let secret = format!("{}-login", words.join("-"));
        self.registries += &format!("  {}: {{pullSecret: {secret}}}\n", Value::from(host));
        self.note(format!(
            "{host}: the login must become a pull Secret in each namespace (see copyPullSecrets): kubectl create secret \
             docker-registry {secret} --docker-server={} --docker-username=USER --docker-password=PASSWORD",
            shell_word(host)
        ));
    }
}
