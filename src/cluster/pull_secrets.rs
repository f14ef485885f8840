//! Keeps a copy of one pull Secret in every namespace that has opted in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tracing::{info, warn};

use super::api::ApiError;
use super::list::whole;
use super::namespaces::{LiveNamespaces, Namespaces};
use super::watch::Key;
use super::{Api, Collection};

/// Marks the Secrets that we made, and so may change.
const COPIED_FROM: &str = "mirrorhook.io/copied-from";
const LOGIN_TYPES: [&str; 2] = ["kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg"];
const RETRY: Duration = Duration::from_secs(5);
const WRITE_PAUSE: Duration = Duration::from_millis(20);

struct Login {
    version: String,
    copied_from: Option<String>,
    kind: String,
    data: BTreeMap<String, ByteString>,
}

fn read(json: &str) -> Option<Login> {
    let secret: Secret = whole(json)?;
    Some(Login {
        version: secret.metadata.resource_version?,
        copied_from: secret
            .metadata
            .labels
            .and_then(|mut labels| labels.remove(COPIED_FROM)),
        kind: secret.type_.unwrap_or_default(),
        data: secret.data.unwrap_or_default(),
    })
}

enum Write<'a> {
    Create(&'a Login),
    Update { version: &'a str, source: &'a Login },
    Delete { version: &'a str },
}

pub async fn copy(api: Api, home: String, name: String, mut namespaces: LiveNamespaces) {
    let mut changes = api.watch(Collection::new("v1", "secrets", None).named(&name), read);
    let mut known = HashMap::new();
    let mut complaints = HashSet::new();
    let Some(first) = changes.recv().await else {
        return;
    };
    first.apply_to(&mut known);
    loop {
        let source = known.get(&Key {
            namespace: home.clone(),
            name: name.clone(),
        });
        let source = source.filter(|source| LOGIN_TYPES.contains(&&*source.kind));
        let writes = namespaces
            .borrow_and_update()
            .as_ref()
            .map(|namespaces| plan(&home, source, &known, namespaces));
        let mut problems = HashSet::new();
        problems.extend(
            source
                .is_none()
                .then(|| format!("{home} has no registry login of that name")),
        );
        for (namespace, write) in writes.unwrap_or_default() {
            match perform(
                &api,
                &home,
                &Key {
                    namespace: namespace.clone(),
                    name: name.clone(),
                },
                write,
            )
            .await
            {
                Ok(action) => info!(namespace, secret = name, action, "pull Secret copy"),
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => drop(problems.insert(format!("in {namespace}: {error}"))),
            }
            tokio::time::sleep(WRITE_PAUSE).await;
        }
        problems
            .difference(&complaints)
            .for_each(|problem| warn!(secret = name, problem, "cannot copy a pull Secret"));
        complaints = problems;

        tokio::select! {
            Some(change) = changes.recv() => change.apply_to(&mut known),
            Ok(()) = namespaces.changed() => {}
            () = tokio::time::sleep(RETRY) => {}
        }
        // Our own writes come back as changes; planning after each one would repeat the rest.
        while let Ok(Some(change)) = tokio::time::timeout(WRITE_PAUSE, changes.recv()).await {
            change.apply_to(&mut known);
        }
    }
}

fn plan<'a>(
    home: &str,
    source: Option<&'a Login>,
    known: &'a HashMap<Key, Login>,
    namespaces: &Namespaces,
) -> Vec<(String, Write<'a>)> {
    let mut lacking: HashSet<&str> = namespaces.rewriting().collect();
    let mut writes = Vec::new();
    for (key, copy) in known {
        let is_wanted = lacking.remove(&*key.namespace);
        if key.namespace == home || copy.copied_from.as_deref() != Some(home) {
            continue;
        }
        // A Secret's type cannot change, so that takes a new one.
        let write = match source.filter(|source| is_wanted && source.kind == copy.kind) {
            Some(source) if source.data == copy.data => continue,
            Some(source) => Write::Update {
                version: &copy.version,
                source,
            },
            None => Write::Delete {
                version: &copy.version,
            },
        };
        writes.push((key.namespace.clone(), write));
    }
    writes.extend(
        lacking
            .into_iter()
            .filter_map(|namespace| Some((namespace.into(), Write::Create(source?)))),
    );
    writes
}

async fn perform(
    api: &Api,
    home: &str,
    key: &Key,
    write: Write<'_>,
) -> Result<&'static str, ApiError> {
    let secrets = Collection::core("secrets", &key.namespace);
    match write {
        Write::Create(Login { kind, data, .. }) => {
            let metadata = json!({"labels": {COPIED_FROM: home}});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data});
            api.create_named(&secrets, &key.name, secret)
                .await
                .map(|()| "created")
        }
        Write::Update { version, source } => api
            .set_fields(
                &secrets,
                &key.name,
                version,
                [("/data".into(), json!(source.data))],
            )
            .await
            .map(|()| "updated"),
        Write::Delete { version } => api
            .delete(&secrets, &key.name, version)
            .await
            .map(|()| "removed"),
    }
}
