//! Keeps requests that a stranger can steer away from the addresses of our own network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::error::{Cause, Failure, Result};

/// Azure serves its platform's agents at this address, which is otherwise a public one.
const AZURE_PLATFORM: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Anywhere,
    PublicOnly,
    /// Past any proxy, for the services that a cloud runs on the node.
    Direct,
}

/// Resolves names for [`Reach::PublicOnly`], so that the address that is checked is the one that is dialled.
#[derive(Clone)]
pub struct Guard {
    pub is_allowed: fn(IpAddr) -> bool,
    /// The operator's own proxies, which usually have private addresses.
    pub proxies: Vec<String>,
}

impl Guard {
    pub fn from_environment() -> Self {
        let mut proxies = Vec::new();
        for variable in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            for name in [variable.to_owned(), variable.to_lowercase()] {
                let value = std::env::var(name).unwrap_or_default();
                let address = value.rsplit("://").next().unwrap_or_default();
                if let Ok(url) = Url::parse(&format!("http://{address}")) {
                    proxies.extend(url.host_str().map(String::from));
                }
            }
        }
        Self {
            is_allowed: is_public,
            proxies,
        }
    }

    /// Covers what the resolver never sees: a literal address, and a name that a proxy will resolve.
    pub async fn check(&self, url: &Url) -> Result<()> {
        let host = url.host_str().unwrap_or_default();
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return self.check_addresses(host, &[SocketAddr::new(address, 0)]);
        }
        if self.proxies.is_empty() {
            return Ok(());
        }
        if self.proxies.iter().any(|proxy| proxy == host) {
            return Err(refusal(host));
        }
        // Behind a proxy, public names often do not resolve at all.
        self.check_addresses(host, &look_up(host).await.unwrap_or_default())
    }

    fn check_addresses(&self, host: &str, found: &[SocketAddr]) -> Result<()> {
        if found.iter().all(|address| (self.is_allowed)(address.ip())) {
            Ok(())
        } else {
            Err(refusal(host))
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let host = name.as_str();
            let found = look_up(host).await?;
            if !guard.proxies.iter().any(|proxy| proxy == host) {
                guard.check_addresses(host, &found)?;
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

async fn look_up(host: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, 0)).await?.collect())
}

fn refusal(host: &str) -> Failure {
    let message = format!(
        "{host} has a private address, and only a wildcard covers the image; \
         name its registry in a rule's `from`"
    );
    Failure::new(Cause::PrivateAddress, message)
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they hold.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public_v4((u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // "This network", multicast, carrier-grade NAT, protocol assignments and benchmarking.
    let is_special = matches!(
        address.octets(),
        [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
    );
    let is_local = address.is_loopback() || address.is_private() || address.is_link_local();
    !is_special && !is_local && address != AZURE_PLATFORM
}

#[cfg(test)]
mod tests;
