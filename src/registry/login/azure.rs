//! Azure Container Registry, with a workload identity's federated token.

use reqwest::Method;

use super::{Login, field, is_label, read_token, unavailable, variable};
use crate::registry::Reach;
use crate::registry::error::Result;
use crate::registry::http::Http;

const DOMAINS: [&str; 3] = ["azurecr.io", "azurecr.cn", "azurecr.us"];
const AUTHORITY: &str = "https://login.microsoftonline.com";
const SCOPE: &str = "https://containerregistry.azure.net/.default";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// The user whose password is a refresh token.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub fn runs(registry: &str) -> bool {
    let (name, domain) = registry.split_once('.').unwrap_or_default();
    is_label(name) && DOMAINS.contains(&domain)
}

pub async fn login(http: &Http, registry: &str) -> Result<Login> {
    let tenant = required("AZURE_TENANT_ID")?;
    let client = required("AZURE_CLIENT_ID")?;
    let assertion = read_token(&required("AZURE_FEDERATED_TOKEN_FILE")?)?;
    let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or(AUTHORITY.into());
    let authority = authority.trim_end_matches('/');

    let url = format!("{authority}/{tenant}/oauth2/v2.0/token");
    let request = http.request(Method::POST, url).form(&[
        ("grant_type", "client_credentials"),
        ("client_id", &client),
        ("client_assertion_type", ASSERTION_TYPE),
        ("client_assertion", &assertion),
        ("scope", SCOPE),
    ]);
    let answer = http.fetch(request, Reach::Anywhere).await?;

    let url = http.url(registry, "/oauth2/exchange")?;
    let request = http.request(Method::POST, url).form(&[
        ("grant_type", "access_token"),
        ("service", registry),
        ("tenant", &tenant),
        ("access_token", &field(&answer, "/access_token")?),
    ]);
    let answer = http.fetch(request, Reach::Anywhere).await?;
    Ok(Login::Password {
        user: TOKEN_USER.into(),
        password: field(&answer, "/refresh_token")?,
    })
}

fn required(name: &str) -> Result<String> {
    variable(name).ok_or_else(|| {
        unavailable(format!(
            "{name} is not set; the Pod needs the label azure.workload.identity/use, \
             and its ServiceAccount the annotation azure.workload.identity/client-id"
        ))
    })
}
