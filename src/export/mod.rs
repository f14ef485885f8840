//! Writes the rules for the layers that a webhook cannot reach.

pub mod containerd;
pub mod cri_o;
pub mod folder;
pub mod k3s;
mod node;
#[allow(dead_code)]
pub mod policy;
#[allow(dead_code)]
mod runtime;
#[cfg(test)]
mod tests;

pub use node::{Exported, Transport};
#[allow(unused_imports)]
pub use runtime::Runtime;

/// A string as JSON writes it, which YAML and TOML both read back unchanged.
fn string(text: &str) -> String {
    // TOML and YAML refuse a bare DEL, which JSON lets through.
    serde_json::Value::from(text)
        .to_string()
        .replace('\u{7f}', "\\u007f")
}
