//! Answers a registry's challenge with the login that Docker has for it.

use std::cell::RefCell;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use reqwest::header::{AUTHORIZATION, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Response, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::content;
use super::error::{Failure, Result};
use super::http::{self, Http};
use crate::image::DOCKER_HUB;

#[derive(Clone)]
enum Login {
    Anonymous,
    Basic(HeaderValue),
    RefreshToken(String),
}

#[derive(Default)]
pub struct Auth {
    /// Locked while a helper runs, which may ask its user something.
    logins: Mutex<HashMap<String, Result<Login>>>,
    /// By registry and scopes. A token that has expired gets a new challenge.
    granted: RefCell<HashMap<(String, Vec<String>), HeaderValue>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

fn secret_header(value: String) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(value)
        .map_err(|_| Failure::lasting("a token holds invalid characters"))?;
    header.set_sensitive(true);
    Ok(header)
}

impl Auth {
    pub fn known(&self, registry: &str, scopes: &[String]) -> Option<HeaderValue> {
        self.granted
            .borrow()
            .get(&(registry.into(), scopes.into()))
            .cloned()
    }

    /// `None` when there is nothing to offer.
    pub async fn answer(
        &self,
        http: &Http,
        registry: &str,
        scopes: &[String],
        refusal: &Response,
    ) -> Result<Option<HeaderValue>> {
        let headers = refusal
            .headers()
            .get_all(WWW_AUTHENTICATE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let mut challenges = headers.flat_map(|header| {
            http_auth::ChallengeParser::new(header).map_while(std::result::Result::ok)
        });
        let header = match (
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")),
            self.login(registry).await?,
        ) {
            (Some(challenge), login) => {
                let param = |name: &str| {
                    challenge
                        .params
                        .iter()
                        .find(|(key, _)| key.eq_ignore_ascii_case(name))
                        .map(|(_, value)| value.to_unescaped())
                };
                let realm = param("realm").and_then(|realm| Url::parse(&realm).ok());
                let realm = realm.filter(|realm| {
                    realm.scheme() == "https" || realm.scheme() == refusal.url().scheme()
                });
                let realm = realm.ok_or_else(|| {
                    Failure::lasting(format!(
                        "{registry} names no token service that is safe to use"
                    ))
                })?;
                token(http, realm, param("service"), scopes, login).await?
            }
            (None, Login::Basic(header)) => header,
            (None, _) => return Ok(None),
        };
        self.granted
            .borrow_mut()
            .insert((registry.into(), scopes.into()), header.clone());
        Ok(Some(header))
    }

    async fn login(&self, registry: &str) -> Result<Login> {
        let mut logins = self.logins.lock().await;
        if let Some(known) = logins.get(registry) {
            return known.clone();
        }
        let owned = registry.to_owned();
        let login = tokio::task::spawn_blocking(move || docker_login(&owned)).await;
        logins
            .entry(registry.into())
            .or_insert(login.map_err(|error| Failure::lasting(error.to_string()))?)
            .clone()
    }
}

fn docker_login(registry: &str) -> Result<Login> {
    let folder = std::env::var_os("DOCKER_CONFIG")
        .map(Into::into)
        .or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let path = folder.unwrap_or_default().join("config.json");
    let unusable = |why: &str| {
        Failure::lasting(format!(
            "cannot get the login for {registry} from {}: {why}",
            path.display()
        ))
    };
    let config = match std::fs::read(&path) {
        Ok(bytes) => crate::text::normalize(&crate::text::decode(&bytes).0),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        Err(error) => return Err(unusable(&error.to_string())),
    };
    let server = if registry == DOCKER_HUB {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    let mut found = docker_credential::get_credential_from_reader(config.as_bytes(), server);
    if found == Err(CredentialRetrievalError::NoCredentialConfigured) {
        found = docker_credential::get_credential_from_reader(config.as_bytes(), registry);
    }
    match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => secret_header(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{password}"))
        ))
        .map(Login::Basic),
        Ok(DockerCredential::IdentityToken(token)) => Ok(Login::RefreshToken(token)),
        // A helper fails when it has nothing for a host, and its output may hold anything.
        Err(
            CredentialRetrievalError::NoCredentialConfigured
            | CredentialRetrievalError::HelperFailure { .. },
        ) => Ok(Login::Anonymous),
        Err(_) if config.trim().is_empty() => Ok(Login::Anonymous),
        Err(error) => Err(unusable(&error.to_string())),
    }
}

async fn token(
    http: &Http,
    mut realm: Url,
    service: Option<String>,
    scopes: &[String],
    login: Login,
) -> Result<HeaderValue> {
    let host = http::host_of(&realm);
    let mut fields: Vec<(&str, String)> = service
        .into_iter()
        .map(|service| ("service", service))
        .collect();
    let request = if let Login::RefreshToken(token) = login {
        fields.extend([
            ("grant_type", "refresh_token".into()),
            ("refresh_token", token),
        ]);
        fields.extend([
            ("client_id", "mirrorhook".into()),
            ("scope", scopes.join(" ")),
        ]);
        http.client.post(realm).form(&fields)
    } else {
        realm
            .query_pairs_mut()
            .extend_pairs(fields)
            .extend_pairs(scopes.iter().map(|scope| ("scope", scope)));
        let request = http.client.get(realm);
        if let Login::Basic(header) = login {
            request.header(AUTHORIZATION, header)
        } else {
            request
        }
    };
    let no_token = || Failure::lasting(format!("{host} gave no token"));
    let response =
        http::succeeded(http.send(request.build().map_err(|_| no_token())?).await?).await?;
    let grant: Grant = serde_json::from_slice(&content::collect(http::chunks(response)).await?)
        .map_err(|_| no_token())?;
    let token = grant
        .token
        .filter(|token| !token.is_empty())
        .or(grant.access_token)
        .ok_or_else(no_token)?;
    secret_header(format!("Bearer {token}"))
}
