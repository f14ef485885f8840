//! All that talks to a registry.

pub mod probe;

const USER_AGENT: &str = concat!("mirrorhook/", env!("CARGO_PKG_VERSION"));

/// The host that serves a registry's API.
fn endpoint(registry: &str) -> &str {
    if registry == crate::image::DOCKER_HUB { "registry-1.docker.io" } else { registry }
}
