//! Where an image was named.

use std::fmt;

use serde::Serialize;

use super::object::Object;
use crate::text::printable;

/// Each part is there if it applies: an object in the cluster has no file, and a list has no object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FoundIn {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// The flag, variable or key that holds a mention.
    pub field: Option<String>,
    #[serde(rename = "mention")]
    pub is_mention: bool,
}

impl FoundIn {
    pub(super) fn object(object: &Object<'_>) -> Self {
        Self {
            kind: short(object.kind),
            namespace: object.namespace().and_then(short),
            name: object.name().and_then(short),
            ..Self::default()
        }
    }
}

/// Many places may repeat one name, so a name of any length must not be kept whole.
pub(super) fn short(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.chars().take(253).collect())
}

/// `operator.yaml:31, Deployment system/operator, --helper-image`
impl fmt::Display for FoundIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        match (&self.file, self.line) {
            (Some(file), Some(line)) => parts.push(format!("{file}:{line}")),
            (Some(file), None) => parts.push(file.clone()),
            (None, Some(line)) => parts.push(format!("line {line}")),
            (None, None) => {}
        }
        match (&self.kind, &self.namespace, &self.name) {
            (Some(kind), Some(namespace), Some(name)) => {
                parts.push(format!("{kind} {namespace}/{name}"))
            }
            (Some(kind), None, Some(name)) => parts.push(format!("{kind} {name}")),
            (Some(kind), _, None) => parts.push(kind.clone()),
            (None, ..) => {}
        }
        parts.extend(self.field.clone());
        printable(&parts.join(", ")).fmt(f)
    }
}
