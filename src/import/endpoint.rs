//! A mirror's endpoint, as the start of an image's name.

use crate::image::{DOCKER_HUB, is_host};
use crate::rules::Prefix;
use crate::text::quoted;

pub struct Endpoint {
    pub prefix: Prefix,
    pub is_plain_http: bool,
    pub has_login: bool,
}

impl Endpoint {
    /// The error says what to write instead.
    pub fn parse(url: &str) -> Result<Self, String> {
        let is_plain_http = url.trim().starts_with("http://");
        let address = without_login(url).trim_end_matches('/');
        let (host, path) = address.split_once('/').unwrap_or((address, "v2"));
        let refusal = |advice: &str| {
            format!(
                "the endpoint {} cannot be written as an image name; {advice}",
                quoted(address)
            )
        };
        if is_host(host) && host != "localhost" && !host.contains(['.', ':']) {
            let port = if is_plain_http { 80 } else { 443 };
            return Err(refusal(&format!(
                "add the port, as in {host}:{port}, or the name reads as a Docker Hub user's"
            )));
        }
        let below_api = path
            .strip_prefix("v2")
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let prefix = below_api.and_then(|rest| Prefix::parse(&format!("{host}{rest}")).ok());
        Ok(Self {
            prefix: prefix.ok_or_else(|| refusal("use an address that serves /v2/ at its root"))?,
            is_plain_http,
            has_login: url.contains('@'),
        })
    }

    /// k3s rewrites nothing for a registry's own address. Spelt another way, as with `:443`, it counts as a mirror.
    pub fn is_default_of(&self, host: &str) -> bool {
        let is_docker_hub = host == DOCKER_HUB && self.prefix.text == "registry-1.docker.io";
        self.prefix.text == host || is_docker_hub
    }
}

/// A URL may hold a login, which must not be printed.
pub fn without_login(url: &str) -> &str {
    let url = url.trim();
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    let after_login = after_scheme.rsplit('@').next().unwrap_or_default();
    after_login.split(['?', '#']).next().unwrap_or_default()
}
