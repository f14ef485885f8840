//! The pull Secret for a mirror that wants a login.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Access;
use super::coverage::{has, is_refusal, registry_of};
use super::values::{self, text};
use crate::VERSION;
use crate::cluster::{Collection, NAME};
use crate::doctor::layout;
use crate::image::{DOCKER_HUB, is_loopback};
use crate::registry::Cause;
use crate::registry::login::OwnLogin;
use crate::rules::Rules;

const SECRET: &str = "mirrorhook-pull";
/// Marks the Secrets that `install` made, and so may change.
const MADE_BY: &str = "mirrorhook.io/made-by";
const SAMPLES: usize = 3;
/// The clouds' `docker login` commands store a token of some hours under these names.
const TOKEN_USERS: [&str; 3] = [
    "AWS",
    "oauth2accesstoken",
    "00000000-0000-0000-0000-000000000000",
];

pub enum LoginSource {
    None,
    /// The nodes have one of their own.
    Nodes,
    /// A Docker config.
    File(Vec<u8>),
    /// The user's own.
    Shared,
}

/// Has no `Debug`, so that it cannot be printed by accident.
pub struct PullSecret {
    pub name: String,
    pub hosts: Vec<String>,
    config: String,
    /// Of the one that it replaces.
    replaces: Option<String>,
}

/// Our own image and the mirrors' names for those in use, by host.
pub struct Samples(BTreeMap<String, Vec<String>>);

impl Samples {
    pub fn of<'a>(images: impl Iterator<Item = &'a str>, rules: &Rules) -> Self {
        let mut by_host: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for image in images {
            let samples = by_host.entry(registry_of(image)).or_default();
            if samples.len() < SAMPLES {
                samples.push(image.into());
            }
        }
        // A mirror that nothing uses yet may want a login all the same.
        let root = layout::root(rules).map(|root| format!("{root}/{NAME}:{VERSION}"));
        if let Some(image) = root {
            by_host.entry(registry_of(&image)).or_insert(vec![image]);
        }
        by_host.retain(|host, _| !is_loopback(host));
        Self(by_host)
    }
}

/// A registry may refuse a stranger the names that it lacks, so one answer among the samples shows that it is open.
async fn wants_login(access: &Access, samples: &[String]) -> bool {
    for image in samples {
        let Some(Err(failure)) = has(&access.anonymous, image).await else {
            return false;
        };
        // A 403 may also be a block, which no login lifts.
        let is_lifted =
            is_refusal(&failure) && matches!(has(access.reader(), image).await, Some(Ok(_)));
        if failure.cause != Cause::LoginRefused && !is_lifted {
            return false;
        }
    }
    true
}

/// The entry of a Docker config for the host of this image.
async fn entry(access: &Access, image: &str) -> anyhow::Result<Option<Value>> {
    match access.reader().own_login(image).await? {
        None => Ok(None),
        Some(OwnLogin::Password { user, password }) if !TOKEN_USERS.contains(&&*user) => Ok(Some(
            json!({"auth": BASE64_STANDARD.encode(format!("{user}:{password}"))}),
        )),
        Some(_) => bail!(
            "the login for {} is a short-lived token, and pulls would fail once it expires. \
             Give a lasting one with --pull-login, or --node-login if the nodes have their own",
            registry_of(image)
        ),
    }
}

pub struct Wanted<'a> {
    pub source: &'a LoginSource,
    pub rules: &'a Rules,
    pub samples: Samples,
    /// The host of our own image.
    pub own_host: String,
    /// The hosts that the installed release uses, and so has a way into.
    pub known_hosts: BTreeSet<String>,
    pub namespace: &'a str,
}

/// Sets the values that use the Secrets, and returns those that have to be written.
pub async fn arrange(
    access: &Access,
    wanted: &Wanted<'_>,
    values: &mut Value,
    notes: &mut Vec<String>,
) -> anyhow::Result<Vec<PullSecret>> {
    let mut logins: BTreeMap<&str, BTreeMap<&str, Value>> = BTreeMap::new();
    for (host, samples) in &wanted.samples.0 {
        let Some(sample) = samples.first() else {
            continue;
        };
        let registry = wanted.rules.registries.get(host);
        let named = registry.and_then(|registry| registry.pull_secret.as_deref());
        let is_arranged = named.is_some()
            || wanted.known_hosts.contains(host)
            || (registry.is_none() && !values::list(values, "imagePullSecrets").is_empty());
        let login = match wanted.source {
            LoginSource::Nodes => continue,
            LoginSource::None => None,
            LoginSource::File(_) => entry(access, sample).await.context("--pull-login")?,
            LoginSource::Shared if wants_login(access, samples).await => {
                entry(access, sample).await?
            }
            LoginSource::Shared => continue,
        };
        if login.is_none() && !is_arranged && wants_login(access, samples).await {
            match wanted.source {
                LoginSource::File(_) => {
                    bail!("{host} wants a login, and --pull-login holds none for it")
                }
                LoginSource::Shared => {
                    bail!("{host} wants a login; get one with: docker login {host}")
                }
                _ => bail!(
                    "{host} wants a login. Give --pull-login FILE, a Docker config with a login that only pulls; \
                     or --share-login to use your own; or --node-login if the nodes have theirs"
                ),
            }
        }
        if login.is_some() {
            verify(access, wanted.source, host, samples, notes).await?;
        }
        let Some(name) = named.or(login.as_ref().map(|_| SECRET)) else {
            continue;
        };
        if *host == wanted.own_host && (login.is_some() || !wanted.known_hosts.contains(host)) {
            values::add_to_list(values, "imagePullSecrets", json!({"name": name}));
        }
        let Some(login) = login else { continue };
        if registry.is_some() {
            if named.is_none() {
                values::set(values, &["registries", host, "pullSecret"], name);
            }
            values::add_to_list(values, "copyPullSecrets", name.into());
            // Only a new Pod can be given a pull Secret.
            values::set_default(values, &["healer", "recreate"], true);
        }
        let server = if host == DOCKER_HUB {
            "https://index.docker.io/v1/"
        } else {
            host
        };
        logins.entry(name).or_default().insert(server, login);
    }
    if matches!(wanted.source, LoginSource::File(_)) {
        ensure!(
            !logins.is_empty(),
            "--pull-login holds no login for any of the mirrors"
        );
    }

    let mut secrets = Vec::new();
    for (name, auths) in logins {
        secrets.extend(PullSecret::unless_there(access, wanted.namespace, name, auths).await?);
    }
    Ok(secrets)
}

async fn verify(
    access: &Access,
    source: &LoginSource,
    host: &str,
    samples: &[String],
    notes: &mut Vec<String>,
) -> anyhow::Result<()> {
    let client = access.reader();
    let mut is_refused = true;
    let mut can_push = false;
    for image in samples {
        is_refused &= matches!(has(client, image).await, Some(Err(failure)) if failure.cause == Cause::LoginRefused);
    }
    if let Some(image) = samples.first() {
        can_push = client.takes_pushes(image).await.is_ok();
    }
    ensure!(
        can_push || !is_refused,
        "{host} refuses the login that the Pods would get"
    );
    if matches!(source, LoginSource::Shared) {
        notes.push(format!(
            "Every opted-in namespace can read your own login for {host}, and push with it."
        ));
    } else if can_push {
        notes.push(format!(
            "The login for {host} can also push, and every opted-in namespace can read it."
        ));
    }
    Ok(())
}

impl PullSecret {
    async fn unless_there(
        access: &Access,
        namespace: &str,
        name: &str,
        auths: BTreeMap<&str, Value>,
    ) -> anyhow::Result<Option<Self>> {
        let stored: Option<Value> = access
            .api
            .get(&Collection::core("secrets", namespace), name)
            .await?;
        let encoded = stored
            .as_ref()
            .map_or("", |stored| text(stored, "/data/.dockerconfigjson"));
        let before: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap_or_default())
                .unwrap_or_default();
        // Running Pods may still need the logins for other hosts.
        let mut config = before.clone();
        for (server, login) in &auths {
            if config
                .get("auths")
                .and_then(|all| all.get(server)?.get("auth"))
                != login.get("auth")
            {
                values::set(&mut config, &["auths", server], login.clone());
            }
        }
        if config == before {
            return Ok(None);
        }
        let is_ours = |stored: &Value| {
            stored
                .pointer("/metadata/labels")
                .is_some_and(|labels| labels.get(MADE_BY).is_some())
        };
        ensure!(
            stored.as_ref().is_none_or(is_ours),
            "the Secret {namespace}/{name} holds another login, and install did not make it. Change it yourself, or delete it"
        );
        Ok(Some(Self {
            name: name.into(),
            hosts: auths.keys().map(|host| host.to_string()).collect(),
            config: config.to_string(),
            replaces: stored.map(|stored| text(&stored, "/metadata/resourceVersion").into()),
        }))
    }

    pub async fn write(&self, access: &Access, namespace: &str) -> anyhow::Result<()> {
        let secrets = Collection::core("secrets", namespace);
        let secret = json!({"metadata": {"name": self.name, "labels": {MADE_BY: "install"}},
            "type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": BASE64_STANDARD.encode(&self.config)}});
        let written: Result<Value, _> = match &self.replaces {
            Some(version) => access.api.swap(&secrets, &self.name, version, secret).await,
            None => access.api.create(&secrets, &secret, false).await,
        };
        written
            .map(drop)
            .with_context(|| format!("cannot write the Secret {}", self.name))
    }
}
