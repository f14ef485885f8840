//! What is wrong with a rules file, and where.

use std::fmt;

use serde_saphyr::{Error as YamlError, Location, MessageFormatter, Spanned, UserMessageFormatter};

use crate::text::{paste_hint, printable, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self {
            line: location.line(),
            column: location.column(),
        }
    }
}

/// Where a rule comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Written(Position),
    Shorthand(Position),
    BuiltIn,
}

impl Origin {
    pub fn position(self) -> Option<Position> {
        match self {
            Self::Written(at) | Self::Shorthand(at) => Some(at),
            Self::BuiltIn => None,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Written(at) => write!(f, "the rule on line {}", at.line),
            Self::Shorthand(at) => write!(f, "`mirror` on line {}", at.line),
            Self::BuiltIn => f.write_str("the built-in rule"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct RulesError {
    #[serde(flatten)]
    pub position: Option<Position>,
    pub message: String,
}

impl RulesError {
    pub fn unplaced(message: impl Into<String>) -> Self {
        Self {
            position: None,
            message: message.into(),
        }
    }

    pub(super) fn at<T>(node: &Spanned<T>, message: impl Into<String>) -> Self {
        Self {
            position: Some(node.referenced.into()),
            message: message.into(),
        }
    }

    pub(super) fn in_rule(origin: Origin, message: String) -> Self {
        Self {
            position: origin.position(),
            message,
        }
    }

    pub(super) fn from_yaml(error: &YamlError, source: &str) -> Self {
        let position = error.location().map(Position::from);
        let line = position.and_then(|at| {
            source
                .lines()
                .nth(usize::try_from(at.line).ok()?.checked_sub(1)?)
        });
        let message = match error.without_snippet() {
            YamlError::SerdeUnknownField {
                field, expected, ..
            } => unknown_key(field, expected),
            YamlError::SerdeMissingField { field, .. } => format!("this rule needs `{field}`"),
            YamlError::DuplicateMappingKey { key, .. } => format!(
                "the key {} is repeated; remove one, or start a new rule with `- `",
                quoted(key.as_deref().unwrap_or_default())
            ),
            YamlError::MultipleDocuments { .. } => {
                "the rules must be one YAML document; remove the `---`".into()
            }
            YamlError::InvalidScalar { .. } => "expected true or false".into(),
            YamlError::Unexpected { expected, .. } if expected.contains("sequence") => {
                "expected a list: start each item with `- `, or write [a, b]".into()
            }
            YamlError::Unexpected { expected, .. } if expected.contains("mapping") => {
                "expected `key: value` pairs; check for a missing `: ` and the indentation".into()
            }
            other => {
                let hint = line.map_or("", syntax_hint);
                format!(
                    "{}{hint}",
                    printable(&UserMessageFormatter.format_message(other))
                )
            }
        };
        Self {
            position,
            message: message + &paste_hint(source).unwrap_or_default(),
        }
    }
}

fn syntax_hint(line: &str) -> &'static str {
    if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.contains(": *") || line.contains("[*") || line.contains("- *") {
        "; put a value that starts with * in quotes"
    } else {
        ""
    }
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let lower: String = key.chars().take(64).collect::<String>().to_lowercase();
    let distance = |name: &&&str| strsim::damerau_levenshtein(&lower, &name.to_lowercase());
    match known
        .iter()
        .min_by_key(distance)
        .filter(|name| distance(name) <= 2.min(name.len() / 2))
    {
        Some(name) => format!("unknown key {}; did you mean `{name}`?", quoted(key)),
        None => format!(
            "unknown key {}; the keys here are {}",
            quoted(key),
            known.join(", ")
        ),
    }
}

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(at) = self.position {
            write!(f, "line {}, column {}: ", at.line, at.column)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for RulesError {}
