//! mirrorhook points Kubernetes Pods at a registry mirror, and gets Pods that cannot pull running again.
//!
//! The product is the `mirrorhook` command. The library offers nothing but [`run`].

mod admission;
mod cli;
mod cluster;
mod image;
mod registry;
mod rules;
mod server;
mod text;

pub use cli::run;

const VERSION: &str = env!("CARGO_PKG_VERSION");
