//! A list and watch that never gives up, notices a silent stall, and keeps only what is picked.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::api::{Api, ApiError, Collection};
use super::list::{Pick, whole};

/// The server ends each watch after this long, so a longer silence is a dead connection.
const WATCH_SECONDS: u32 = 15;
const STALL_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const MIN_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

pub enum Change<T> {
    /// Everything there is, in place of all that was known.
    All(Vec<(Key, T)>),
    /// `None` when the object is gone, or no longer picked.
    One(Key, Option<T>),
}

impl<T> Change<T> {
    /// For a collection of one.
    pub fn into_single(self) -> Option<T> {
        match self {
            Self::All(mut items) => items.pop().map(|(_, item)| item),
            Self::One(_, item) => item,
        }
    }

    pub fn apply_to(self, known: &mut HashMap<Key, T>) {
        match self {
            Self::All(items) => *known = items.into_iter().collect(),
            Self::One(key, Some(item)) => drop(known.insert(key, item)),
            Self::One(key, None) => drop(known.remove(&key)),
        }
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// An object's name and version, or a Status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: Metadata,
    code: u16,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

impl Api {
    /// The first change is always [`Change::All`].
    pub(super) fn watch<T: Send + 'static>(
        &self,
        collection: Collection,
        pick: Pick<T>,
    ) -> mpsc::Receiver<Change<T>> {
        let (changes, receiver) = mpsc::channel(16);
        tokio::spawn(
            Watcher {
                api: self.clone(),
                collection,
                pick,
                changes,
                version: None,
            }
            .run(),
        );
        receiver
    }
}

struct Watcher<T> {
    api: Api,
    collection: Collection,
    pick: Pick<T>,
    changes: mpsc::Sender<Change<T>>,
    version: Option<String>,
}

impl<T: Send + 'static> Watcher<T> {
    async fn run(mut self) {
        let mut retry = MIN_RETRY;
        while !self.changes.is_closed() {
            let started = Instant::now();
            let result = self.follow().await;
            let resource = self.collection.path();
            match result {
                Ok(()) if retry > MIN_RETRY => {
                    info!(resource, "watching again");
                    retry = MIN_RETRY;
                }
                Ok(()) => {}
                Err(error) => {
                    if retry == MIN_RETRY && error.code() != Some(410) {
                        warn!(resource, %error, "watch interrupted; serving from memory and retrying");
                    }
                    // Too old, or too new after a restore. Anything else can resume without a list.
                    self.version
                        .take_if(|_| matches!(error.code(), Some(400 | 410 | 504)));
                    retry = MAX_RETRY.min(retry * 2);
                }
            }
            sleep_until(started + retry).await;
        }
    }

    async fn follow(&mut self) -> Result<(), ApiError> {
        let version = match &self.version {
            Some(version) => version.clone(),
            None => self.list().await?,
        };
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        (params.field_selector, params.label_selector) = (
            self.collection.fields.clone(),
            self.collection.labels.clone(),
        );
        let request = self
            .collection
            .request()
            .watch(&params, &version)
            .map_err(|error| ApiError::transport(&error))?;
        let body = timeout(STALL_TIMEOUT, self.api.client.request_stream(request)).await;
        let mut lines = Box::pin(body.map_err(|_| ApiError::timed_out())??.lines());

        while let Some(line) = timeout(STALL_TIMEOUT, lines.next())
            .await
            .map_err(|_| ApiError::timed_out())?
        {
            let line = line.map_err(|error| ApiError::transport(&error))?;
            let cut = || ApiError::Transport("the watch ended in the middle of an event".into());
            let Line { kind, object } = serde_json::from_str(&line).map_err(|_| cut())?;
            let Header {
                metadata,
                code,
                message,
            } = whole(object.get()).ok_or_else(cut)?;
            let key = Key {
                namespace: metadata.namespace,
                name: metadata.name,
            };
            match kind {
                "ERROR" => return Err(ApiError::Status { code, message }),
                "BOOKMARK" => {}
                "DELETED" => self.send(Change::One(key, None)).await,
                _ => self.send(Change::One(key, (self.pick)(object.get()))).await,
            }
            self.version = Some(metadata.resource_version);
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<String, ApiError> {
        let pick = self.pick;
        let keyed = move |json: &str| {
            let item = pick(json)?;
            let Metadata {
                namespace, name, ..
            } = whole::<Header>(json)?.metadata;
            Some((Key { namespace, name }, item))
        };
        let (items, version) = self.api.list_versioned(&self.collection, keyed).await?;
        self.send(Change::All(items)).await;
        Ok(self.version.insert(version).clone())
    }

    async fn send(&self, change: Change<T>) {
        // `run` stops when nobody listens.
        let _ = self.changes.send(change).await;
    }
}
