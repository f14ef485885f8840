//! The `caBundle` fields of a webhook configuration.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pki::Certificate;
use crate::pod::Metadata;

/// Earlier CAs stay trusted for a while, but not without number.
const MAX_EARLIER: usize = 8;

/// A mutating or validating one; they agree in all that we read.
#[derive(Debug, Deserialize)]
pub struct WebhookConfiguration {
    pub metadata: Metadata,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    pub client_config: ClientConfig,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    ca_bundle: Option<ByteString>,
    pub service: Option<Service>,
}

#[derive(Debug, Deserialize)]
pub struct Service {
    pub namespace: String,
}

impl Webhook {
    pub fn trusted(&self) -> Vec<Certificate> {
        self.client_config
            .ca_bundle
            .as_ref()
            .map(|bundle| Certificate::parse_all(&bundle.0))
            .unwrap_or_default()
    }

    pub fn trusts(&self, authorities: &[Certificate]) -> bool {
        let trusted = self.trusted();
        authorities
            .iter()
            .all(|authority| trusted.contains(authority))
    }
}

impl WebhookConfiguration {
    /// The fields to set so that `current` is trusted. With `earlier`, an overlap is under way, and
    /// whatever else a bundle holds is left in: another replica may need it.
    pub fn corrections(
        &self,
        current: &[Certificate],
        earlier: Option<&[Certificate]>,
        now: i64,
    ) -> Vec<(String, Value)> {
        let correct = |(index, webhook): (usize, &Webhook)| {
            let trusted = webhook.trusted();
            if webhook.trusts(current) && (earlier.is_some() || trusted.len() == current.len()) {
                return None;
            }
            let mut bundle: Vec<&Certificate> = current.iter().collect();
            for extra in earlier
                .into_iter()
                .flat_map(|earlier| earlier.iter().chain(&trusted))
            {
                if extra.is_valid_at(now)
                    && !bundle.contains(&extra)
                    && bundle.len() < current.len() + MAX_EARLIER
                {
                    bundle.push(extra);
                }
            }
            let pem: String = bundle.into_iter().map(Certificate::to_pem).collect();
            Some((
                format!("/webhooks/{index}/clientConfig/caBundle"),
                json!(ByteString(pem.into())),
            ))
        };
        self.webhooks
            .iter()
            .enumerate()
            .filter_map(correct)
            .collect()
    }
}
