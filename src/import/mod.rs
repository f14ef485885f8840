//! Turns a k3s or RKE2 `registries.yaml` into rules.

mod draft;
mod endpoint;
mod mirror;
mod rewrites;

use std::collections::BTreeSet;

use anyhow::ensure;

use crate::image::{DOCKER_HUB, canonical_host, is_host};
use crate::manifest::tree::{Node, for_each_document};
use crate::rules::SHORTHAND_SOURCES;
use crate::text::{quoted, shell_word};
use draft::Draft;
use endpoint::without_login;
use mirror::{ANY_HOST, Mirror, Settings};

const MAX_ENTRIES: usize = 500;
/// containerd's own name for `"*"`, which k3s passes on.
const DEFAULT_HOST: &str = "_default";

pub struct Imported {
    pub rules: String,
    /// What does not carry over, and what to do about it.
    pub notes: Vec<String>,
}

pub fn k3s(source: &str, falls_back: bool) -> anyhow::Result<Imported> {
    let mut draft = Draft::default();
    let mut has_read = false;
    for_each_document(source, |root| {
        if root.is_null() {
            return Ok(());
        }
        ensure!(
            !has_read,
            "line {}: a registries.yaml is one YAML document",
            root.line()
        );
        has_read = true;
        let known = ["mirrors", "configs", "auths"];
        let is_registries_file = root.is_map()
            && (root.entries().is_empty() || known.iter().any(|key| root.get(key).is_some()));
        ensure!(
            is_registries_file,
            "line {}: not a registries.yaml, which has `mirrors` or `configs`",
            root.line()
        );
        note_unknown_keys(root, &known, &mut draft);
        add_mirrors(root, falls_back, &mut draft)?;
        add_logins(root, &mut draft)
    })?;
    Ok(draft.finish())
}

fn add_mirrors(root: Node<'_>, falls_back: bool, draft: &mut Draft) -> anyhow::Result<()> {
    let (wildcards, named): (Vec<_>, Vec<_>) = section(root, "mirrors")?
        .into_iter()
        .partition(|(key, _)| [ANY_HOST, DEFAULT_HOST].contains(key));
    let mut settings = Settings {
        falls_back,
        has_wildcard: !wildcards.is_empty(),
    };
    let mut unlisted: Vec<String> = SHORTHAND_SOURCES.map(String::from).into();
    for (key, entry) in named {
        match host_of(key) {
            Ok(host) => {
                unlisted.retain(|name| *name != host);
                Mirror::read(&host, entry, settings, draft)?.add_rules(&[host], draft)?;
            }
            Err(why) => draft.note(format!(
                "line {}: this mirror is left out, because {why}",
                entry.line()
            )),
        }
    }
    if wildcards.len() > 1 {
        draft.note(format!(
            "\"*\" and {DEFAULT_HOST} are one entry to k3s; only the first is read"
        ));
    }
    if let Some((_, entry)) = wildcards.first() {
        settings.has_wildcard = false;
        unlisted.push(ANY_HOST.into());
        Mirror::read(ANY_HOST, *entry, settings, draft)?.add_rules(&unlisted, draft)?;
    }
    Ok(())
}

/// The host whose images a key of `mirrors` applies to, or why k3s never looks it up.
fn host_of(key: &str) -> Result<String, String> {
    let written = key.trim_end_matches('/');
    let shown = quoted(without_login(written));
    if written.contains("://") {
        return Err(format!(
            "k3s looks up hosts only, and ignores a URL; write {shown}"
        ));
    }
    if !is_host(written) {
        return Err(format!(
            "k3s looks up hosts only, and ignores {shown}; a path goes in `rewrite`"
        ));
    }
    let host = canonical_host(written);
    if host == DOCKER_HUB && written != DOCKER_HUB {
        return Err(format!(
            "k3s looks up Docker Hub's images under {DOCKER_HUB}, and not {shown}"
        ));
    }
    Ok(host.into_owned())
}

fn add_logins(root: Node<'_>, draft: &mut Draft) -> anyhow::Result<()> {
    let mut logins = section(root, "auths")?;
    for (host, entry) in section(root, "configs")? {
        if entry.get("tls").is_some_and(|tls| !tls.is_null()) {
            let host = without_login(host);
            draft.note(format!(
                "{host}: TLS settings belong to the nodes; keep them in registries.yaml"
            ));
        }
        if let Some(login) = entry.get("auth") {
            logins.push((host, login));
        }
    }
    let hosts: BTreeSet<_> = logins
        .into_iter()
        .filter(|(_, login)| !login.is_null())
        .map(|(host, _)| canonical_host(without_login(host).trim_end_matches('/')))
        .collect();
    let mirrors = draft.compile()?.registries;
    for host in hosts {
        if !mirrors.contains_key(&*host) {
            draft.note(format!(
                "{host}: no rule sends images there; keep its login in registries.yaml"
            ));
            continue;
        }
        let words: Vec<&str> = host
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let secret = format!("{}-login", words.join("-"));
        draft.add_pull_secret(&host, &secret);
        draft.note(format!(
            "{host}: the login must become a pull Secret in each namespace (see copyPullSecrets): kubectl create secret \
             docker-registry {secret} --docker-server={} --docker-username=USER --docker-password=PASSWORD",
            shell_word(&host)
        ));
    }
    Ok(())
}

/// The entries of a section, which may be absent or null. Of equal keys the last one holds.
fn section<'d>(parent: Node<'d>, key: &str) -> anyhow::Result<Vec<(&'d str, Node<'d>)>> {
    let Some(node) = parent.get(key).filter(|node| !node.is_null()) else {
        return Ok(Vec::new());
    };
    ensure!(node.is_map(), "line {}: `{key}` must be a map", node.line());
    let mut entries = node.entries();
    ensure!(
        entries.len() <= MAX_ENTRIES,
        "line {}: `{key}` is over the limit of {MAX_ENTRIES} entries",
        node.line()
    );
    let mut seen = BTreeSet::new();
    entries.reverse();
    entries.retain(|(key, _)| seen.insert(*key));
    entries.reverse();
    Ok(entries)
}

fn note_unknown_keys(map: Node<'_>, known: &[&str], draft: &mut Draft) {
    for (key, value) in map.entries().into_iter().take(MAX_ENTRIES) {
        if !known.contains(&key) {
            let (line, known) = (value.line(), known.join(", "));
            draft.note(format!(
                "line {line}: this key is passed over; the keys here are {known}"
            ));
        }
    }
}
