//! All that talks to a registry, or to a saved folder that stands in for one.

mod auth;
pub mod client;
pub mod content;
pub mod error;
pub mod folder;
mod http;
pub mod probe;
pub mod store;
mod trust;

pub use client::Client;
pub use http::Settings;

const USER_AGENT: &str = concat!("mirrorhook/", env!("CARGO_PKG_VERSION"));

/// The host that serves a registry's API.
fn endpoint(registry: &str) -> &str {
    if registry == crate::image::DOCKER_HUB {
        "registry-1.docker.io"
    } else {
        registry
    }
}
