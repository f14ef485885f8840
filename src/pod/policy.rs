//! The mode of a Pod's namespace, and the rest that a decision about the Pod rests on.

use crate::rules::{Health, Rules};

/// On a namespace it picks the [`Mode`]; on a Pod it can only say `skip`.
pub const MODE_LABEL: &str = "mirrorhook.io/mode";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Rewrite,
    Audit,
    Enforce,
    Skip,
}

impl Mode {
    pub fn parse(label: &str) -> Option<Self> {
        [Self::Rewrite, Self::Audit, Self::Enforce, Self::Skip]
            .into_iter()
            .find(|mode| mode.as_str() == label)
    }

    /// A mistyped label selects no webhook, so it amounts to `skip`.
    pub fn of_namespace(label: Option<&str>, all_namespaces: bool) -> Self {
        match label {
            None if all_namespaces => Self::Rewrite,
            _ => label.and_then(Self::parse).unwrap_or(Self::Skip),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rewrite => "rewrite",
            Self::Audit => "audit",
            Self::Enforce => "enforce",
            Self::Skip => "skip",
        }
    }

    pub fn rewrites(self) -> bool {
        matches!(self, Self::Rewrite | Self::Enforce)
    }
}

/// All that a decision about a Pod rests on, besides the Pod.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub rules: &'a Rules,
    pub health: &'a Health,
    pub mode: Mode,
}
