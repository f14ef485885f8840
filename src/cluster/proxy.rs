//! Whether a proxy from the environment applies to the API server. kube does not read `NO_PROXY`.

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use crate::image::is_loopback;

fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_lowercase()]
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
}

/// As with kubectl, a kubeconfig's own `proxy-url` has no exceptions.
pub fn honour_exceptions(config: &mut kube::Config) {
    let from_environment = variable("HTTPS_PROXY").and_then(|url| url.parse::<Uri>().ok());
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    if config.proxy_url == from_environment && is_direct(&config.cluster_url, &exceptions) {
        config.proxy_url = None;
    }
}

fn is_direct(server: &Uri, exceptions: &str) -> bool {
    // kubectl also takes `*.example.com` and `host:port`, which the matcher does not.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries: Vec<&str> = exceptions
        .split(',')
        .map(str::trim)
        .map(|entry| entry.strip_prefix("*.").unwrap_or(entry))
        .map(|entry| entry.strip_suffix(&port).unwrap_or(entry))
        .collect();
    if entries.contains(&"*") || server.host().is_some_and(is_loopback) {
        return true;
    }
    let matcher = Matcher::builder().all("http://proxy.invalid");
    matcher
        .no(entries.join(","))
        .build()
        .intercept(server)
        .is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_are_read_as_kubectl_reads_them() {
        for (server, exceptions, expected) in [
            ("https://api.corp.test:6443", "", false),
            ("https://api.corp.test:6443", "other.test, .corp.test", true),
            ("https://api.corp.test:6443", "*.corp.test", true),
            ("https://api.corp.test:6443", "api.corp.test:6443", true),
            ("https://api.corp.test:6443", "api.corp.test:443", false),
            ("https://api.corp.test", "orp.test", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "198.51.100.0/24", false),
            ("https://192.0.2.7:6443", "*", true),
            ("https://127.0.0.1:6443", "", true),
        ] {
            let found = is_direct(&server.parse().unwrap(), exceptions);
            assert_eq!(found, expected, "{server} with {exceptions}");
        }
    }
}
