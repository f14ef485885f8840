//! Finds mirrorhook in a cluster, for the commands that look at it from outside.

use anyhow::Context;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;

use super::api::ApiError;
use super::certificates::bundle::WebhookConfiguration;
use super::{Api, Collection, NAME};
use crate::rules::{Rules, RulesError};

pub const USUAL_NAMESPACE: &str = "kube-system";

/// Each part is there, missing, or hidden from this user.
pub type Found<T> = Result<Option<T>, ApiError>;

pub struct Installation {
    pub namespace: String,
    pub webhooks: Found<WebhookConfiguration>,
    pub deployment: Found<Deployment>,
}

impl Installation {
    /// Fails only if the cluster cannot be reached, or will not have us at all.
    pub async fn find(api: &Api) -> Result<Self, ApiError> {
        Self::find_or_expect_in(api, USUAL_NAMESPACE).await
    }

    /// `expected` is the namespace to take when no webhook names one.
    pub async fn find_or_expect_in(api: &Api, expected: &str) -> Result<Self, ApiError> {
        let webhooks: Found<WebhookConfiguration> =
            match api.get(&Collection::mutating_webhooks(), NAME).await {
                Err(error) if error.code() != Some(403) => return Err(error),
                found => found,
            };
        let mut services = webhooks
            .iter()
            .flatten()
            .flat_map(|known| &known.webhooks)
            .flat_map(|w| &w.client_config.service);
        let namespace = services
            .next()
            .map_or(expected, |service| &service.namespace)
            .to_owned();
        let deployment = api
            .get(
                &Collection::new("apps/v1", "deployments", Some(&namespace)),
                NAME,
            )
            .await;
        Ok(Self {
            namespace,
            webhooks,
            deployment,
        })
    }

    /// The value that the chart gave a flag of `serve`; empty for a switch.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags(name).next()
    }

    pub fn flags<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let deployment = self.deployment.iter().flatten();
        let pod = deployment.filter_map(|found| found.spec.as_ref()?.template.spec.as_ref());
        pod.flat_map(|pod| &pod.containers)
            .flat_map(|container| container.args.iter().flatten())
            .map(|argument| argument.split_once('=').unwrap_or((argument, "")))
            .filter(move |(flag, _)| *flag == name)
            .map(|(_, value)| value)
    }

    /// The Helm release that the Deployment belongs to.
    pub fn release(&self) -> Option<&str> {
        let deployment = self.deployment.iter().flatten().next()?;
        let annotations = deployment.metadata.annotations.as_ref()?;
        Some(annotations.get("meta.helm.sh/release-name")?)
    }

    pub fn config_map(&self) -> &str {
        self.flag("--config-map").unwrap_or(NAME)
    }

    pub async fn rules(&self, api: &Api) -> Found<Result<Rules, RulesError>> {
        let found: Option<ConfigMap> = api
            .get(
                &Collection::core("configmaps", &self.namespace),
                self.config_map(),
            )
            .await?;
        Ok(found.map(|config_map| Rules::from_config_map(super::rules::text_of(&config_map))))
    }
}

/// The installed rules, and the name of their ConfigMap.
pub async fn rules(api: &Api) -> anyhow::Result<(String, Result<Rules, RulesError>)> {
    let installation = Installation::find(api).await?;
    let name = format!(
        "ConfigMap {}/{}",
        installation.namespace,
        installation.config_map()
    );
    let rules = installation
        .rules(api)
        .await?
        .with_context(|| format!("there is no {name}"))?;
    Ok((name, rules))
}
