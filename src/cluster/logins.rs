//! The pull Secrets that the rules name, so that `sync` can read the mirrors as Pods do.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Secret;

use super::{Api, Collection};
use crate::rules::Rules;

const KEY: &str = ".dockerconfigjson";

#[derive(Default)]
pub struct PullSecrets {
    /// A Docker config for each registry.
    pub configs: HashMap<String, Vec<u8>>,
    /// Why some could not be read.
    pub notes: Vec<String>,
}

pub async fn read(api: &Api, namespace: &str, rules: &Rules) -> PullSecrets {
    let secrets = Collection::core("secrets", namespace);
    let mut found = PullSecrets::default();
    for (host, registry) in &rules.registries {
        let Some(name) = &registry.pull_secret else {
            continue;
        };
        let why = match api.get::<Secret>(&secrets, name).await {
            Ok(Some(secret)) => match secret.data.unwrap_or_default().remove(KEY) {
                Some(config) => {
                    found.configs.insert(host.clone(), config.0);
                    continue;
                }
                None => format!("it has no key {KEY}"),
            },
            Ok(None) => "it does not exist".into(),
            Err(error) => error.to_string(),
        };
        let note = format!("{host} is read without the pull Secret {namespace}/{name}: {why}");
        found.notes.push(note);
    }
    found
}
