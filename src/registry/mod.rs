//! All that talks to a registry, or to a saved folder that stands in for one.

mod auth;
mod client;
pub mod content;
mod download;
pub mod error;
pub mod folder;
mod http;
pub mod login;
mod platform;
pub mod probe;
mod reach;
mod remote;
pub mod store;
mod trust;
mod upload;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Client, Settings};
pub use error::{Cause, Failure};
pub use folder::Folder;
pub use login::{Cloud, Logins};
pub use platform::Platform;
pub use reach::Reach;
pub use remote::{Access, Repository, Role};
pub use upload::Arrival;

const USER_AGENT: &str = concat!("mirrorhook/", env!("CARGO_PKG_VERSION"));

/// The host that serves a registry's API.
fn endpoint(registry: &str) -> &str {
    if registry == crate::image::DOCKER_HUB {
        "registry-1.docker.io"
    } else {
        registry
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
