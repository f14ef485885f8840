//! Which namespaces have opted in.

use std::collections::HashMap;

use serde::Deserialize;
use tokio::sync::watch;

use super::list::whole;
use super::watch::Key;
use super::{Api, Collection};
use crate::pod::{MODE_LABEL, Metadata, Mode};

#[derive(Deserialize)]
struct Namespace {
    metadata: Metadata,
}

/// The mode labels of the namespaces that the webhooks may select.
pub struct Namespaces {
    labels: HashMap<Key, Option<String>>,
    all_namespaces: bool,
}

/// `None` until the first list.
pub type LiveNamespaces = watch::Receiver<Option<Namespaces>>;

impl Namespaces {
    pub fn mode(&self, name: &str) -> Mode {
        let label = self.labels.get(&Key {
            namespace: String::new(),
            name: name.into(),
        });
        label.map_or(Mode::Skip, |label| {
            Mode::of_namespace(label.as_deref(), self.all_namespaces)
        })
    }

    pub fn rewriting(&self) -> impl Iterator<Item = &str> {
        self.labels
            .keys()
            .map(|key| &*key.name)
            .filter(|name| self.mode(name).rewrites())
    }
}

/// Of a namespace that is not being deleted.
pub fn name_and_label(json: &str) -> Option<(String, Option<String>)> {
    let Namespace { metadata } = whole(json)?;
    let label = metadata.label(MODE_LABEL).map(String::from);
    metadata
        .deletion_timestamp
        .is_none()
        .then_some((metadata.name, label))
}

pub async fn follow(
    api: Api,
    selector: Option<String>,
    all_namespaces: bool,
    publish: watch::Sender<Option<Namespaces>>,
) {
    let mode_label = |json: &str| name_and_label(json).map(|(_, label)| label);
    let mut changes = api.watch(
        Collection::new("v1", "namespaces", None).labelled(selector.as_deref()),
        mode_label,
    );
    while let Some(change) = changes.recv().await {
        publish.send_modify(|namespaces| {
            change.apply_to(
                &mut namespaces
                    .get_or_insert(Namespaces {
                        labels: HashMap::new(),
                        all_namespaces,
                    })
                    .labels,
            );
        });
    }
}
