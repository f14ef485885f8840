//! Keeps the serving certificate valid and trusted. A new CA is published first, served only once the
//! API server has had time to see it, and its predecessor is withdrawn last.

pub mod bundle;
pub mod secret;

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use super::api::ApiError;
use super::list::whole;
use super::{Api, Collection, NAME};
use crate::pki::{self, Certificate, Identity};
use bundle::WebhookConfiguration;
use secret::{Lifetimes, Material};

pub const SECRET: &str = "mirrorhook-tls";
const TICK: Duration = Duration::from_secs(1);
/// Keeps a fight with another writer from flooding the API server.
const WRITE_PAUSE: Duration = Duration::from_millis(100);
const SETTLE: Duration = Duration::from_secs(3);
const MAX_OVERLAP: Duration = Duration::from_secs(600);

/// The certificate to serve, or why there is none.
pub type Serving = Result<Identity, String>;

pub struct Settings {
    pub namespace: String,
    pub secret: String,
    /// `None` when someone else fills the Secret.
    pub lifetimes: Option<Lifetimes>,
}

pub fn service_host(namespace: &str) -> String {
    format!("{NAME}.{namespace}.svc")
}

struct Keeper {
    api: Api,
    settings: Settings,
    serving: watch::Sender<Serving>,
    secret: Option<Secret>,
    configurations: [(Collection, Option<WebhookConfiguration>); 2],
    /// The last good contents of the Secret.
    material: Option<Material>,
    earlier_authorities: Vec<Certificate>,
    authorities_since: Instant,
    trusted_since: Option<Instant>,
}

pub async fn keep(api: Api, settings: Settings, serving: watch::Sender<Serving>) -> Option<()> {
    let [mutating, validating] = [
        Collection::mutating_webhooks(),
        Collection::validating_webhooks(),
    ];
    let mut secrets = api.watch(
        Collection::core("secrets", &settings.namespace).named(&settings.secret),
        whole,
    );
    let mut mutating_changes = api.watch(mutating.clone().named(NAME), whole);
    let mut validating_changes = api.watch(validating.clone().named(NAME), whole);
    let mut keeper = Keeper {
        api,
        settings,
        serving,
        secret: secrets.recv().await?.into_single(),
        configurations: [
            (mutating, mutating_changes.recv().await?.into_single()),
            (validating, validating_changes.recv().await?.into_single()),
        ],
        material: None,
        earlier_authorities: Vec::new(),
        authorities_since: Instant::now(),
        trusted_since: None,
    };
    let mut last_problem = None;
    loop {
        let problem = keeper.step().await;
        if let Some(problem) = &problem
            && last_problem.as_ref() != Some(problem)
        {
            keeper.report(problem);
        }
        last_problem = problem;
        let [(_, mutating), (_, validating)] = &mut keeper.configurations;
        tokio::select! {
            change = secrets.recv() => keeper.secret = change?.into_single(),
            change = mutating_changes.recv() => *mutating = change?.into_single(),
            change = validating_changes.recv() => *validating = change?.into_single(),
            () = tokio::time::sleep(TICK) => {}
        }
    }
}

impl Keeper {
    /// A certificate that is being served stays; without one, readiness gives this as the reason.
    fn report(&self, problem: &str) {
        warn!(secret = self.settings.secret, problem, "certificate");
        if self.serving.borrow().is_err() {
            drop(self.serving.send_replace(Err(problem.into())));
        }
    }

    /// Returns what stands in the way, if anything.
    async fn step(&mut self) -> Option<String> {
        let read = self.read_secret();
        self.serve_when_trusted();
        let is_failure =
            |error: &anyhow::Error| !error.downcast_ref().is_some_and(ApiError::is_conflict);
        let problem = match self.settings.lifetimes {
            Some(lifetimes) => self.renew(lifetimes).await.err().filter(is_failure),
            None => read.err(),
        };
        let unpublished = self
            .publish_authorities()
            .await
            .err()
            .map(|error| format!("cannot set the caBundle: {error}"));
        problem
            .map(|error| format!("the Secret {}: {error:#}", self.settings.secret))
            .or(unpublished)
    }

    fn secrets(&self) -> Collection {
        Collection::core("secrets", &self.settings.namespace)
    }

    fn data(&self) -> secret::Data {
        self.secret
            .as_ref()
            .and_then(|secret| secret.data.clone())
            .unwrap_or_default()
    }

    fn read_secret(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(self.secret.is_some(), "it does not exist");
        let host = service_host(&self.settings.namespace);
        let material = Material::read(&self.data(), &host, pki::now())?;
        // Ours must be whole; `renew` is about to replace one that is not.
        let is_whole = material
            .authorities
            .iter()
            .any(|authority| material.identity.leaf.is_signed_by(authority))
            && !material.authorities.contains(&material.identity.leaf);
        anyhow::ensure!(
            is_whole || self.settings.lifetimes.is_none(),
            "its CA did not sign its certificate"
        );
        if self
            .material
            .as_ref()
            .is_none_or(|known| known.authorities != material.authorities)
        {
            self.earlier_authorities = self
                .material
                .take()
                .map(|known| known.authorities)
                .unwrap_or_default();
            self.authorities_since = Instant::now();
            self.trusted_since = None;
        }
        self.material = Some(material);
        Ok(())
    }

    fn serve_when_trusted(&mut self) {
        let Some(Material {
            identity,
            authorities,
        }) = &self.material
        else {
            return;
        };
        let mut webhooks = self
            .configurations
            .iter()
            .flat_map(|(_, known)| known)
            .flat_map(|known| &known.webhooks);
        if !webhooks.all(|webhook| webhook.trusts(authorities)) {
            self.trusted_since = None;
            return;
        }
        let has_settled = self
            .trusted_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            >= SETTLE;
        self.serving.send_if_modified(|serving| {
            let can_wait = |served: &Identity| !has_settled && served.leaf.is_valid_at(pki::now());
            let stays = serving
                .as_ref()
                .is_ok_and(|served| served.leaf == identity.leaf || can_wait(served));
            if !stays {
                *serving = Ok(identity.clone());
            }
            !stays
        });
    }

    async fn renew(&self, lifetimes: Lifetimes) -> anyhow::Result<()> {
        let Some(secret) = &self.secret else {
            return self.recreate_secret().await;
        };
        let host = service_host(&self.settings.namespace);
        let Some((data, action)) = secret::renewal(&self.data(), &host, lifetimes, pki::now())?
        else {
            return Ok(());
        };
        let version = secret
            .metadata
            .resource_version
            .as_deref()
            .unwrap_or_default();
        let written = self
            .api
            .set_fields(
                &self.secrets(),
                &self.settings.secret,
                version,
                [("/data".into(), json!(data))],
            )
            .await;
        tokio::time::sleep(WRITE_PAUSE).await;
        written?;
        info!(secret = self.settings.secret, "{action}");
        Ok(())
    }

    /// The owner takes the Secret away again if it was an uninstall that deleted it.
    async fn recreate_secret(&self) -> anyhow::Result<()> {
        let [(_, Some(owner)), _] = &self.configurations else {
            anyhow::bail!("it does not exist; reinstall the chart")
        };
        let owner = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "name": NAME, "uid": owner.metadata.uid});
        let metadata =
            json!({"labels": {"app.kubernetes.io/name": NAME}, "ownerReferences": [owner]});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        let created = self
            .api
            .create_named(&self.secrets(), &self.settings.secret, secret)
            .await;
        tokio::time::sleep(WRITE_PAUSE).await;
        Ok(created?)
    }

    async fn publish_authorities(&self) -> Result<(), ApiError> {
        let Some(material) = &self.material else {
            return Ok(());
        };
        let short = self
            .settings
            .lifetimes
            .map(|lifetimes| Duration::from_secs(lifetimes.authority.unsigned_abs() / 4));
        let is_overlapping =
            self.authorities_since.elapsed() < short.unwrap_or(MAX_OVERLAP).min(MAX_OVERLAP);
        let earlier = is_overlapping.then_some(&*self.earlier_authorities);
        for (collection, known) in &self.configurations {
            let Some(known) = known else { continue };
            let corrections = known.corrections(&material.authorities, earlier, pki::now());
            if corrections.is_empty() {
                continue;
            }
            // With a lagging watch we would take out the CA that another replica has just put in.
            let latest: Option<Secret> =
                self.api.get(&self.secrets(), &self.settings.secret).await?;
            if latest.and_then(|secret| secret.data).unwrap_or_default() != self.data() {
                return Ok(());
            }
            let written = self
                .api
                .set_fields(
                    collection,
                    NAME,
                    &known.metadata.resource_version,
                    corrections,
                )
                .await;
            match written {
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error),
                Ok(()) => info!(resource = collection.path(), "set the caBundle"),
            }
            tokio::time::sleep(WRITE_PAUSE).await;
        }
        Ok(())
    }
}
