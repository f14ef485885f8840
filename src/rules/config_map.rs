//! Finds the rules inside saved manifests.

use serde::Deserialize;

use super::error::Position;
use super::file::{Word, yaml_options};
use super::{Rules, RulesError};

#[derive(Deserialize)]
struct Manifest {
    kind: Option<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    #[serde(rename = "rules.yaml")]
    rules: Option<Word>,
}

/// `None` when `source` holds no ConfigMap.
pub fn parse_embedded(source: &str) -> Option<Result<Rules, RulesError>> {
    if !source.contains("ConfigMap") {
        return None;
    }
    let manifests: Vec<Manifest> =
        match serde_saphyr::from_str_multiple_with_options(source, yaml_options()) {
            Ok(manifests) => manifests,
            Err(error) => return Some(Err(RulesError::from_yaml(&error, source))),
        };
    let mut config_maps = manifests
        .into_iter()
        .filter(|m| m.kind.as_deref() == Some("ConfigMap"))
        .peekable();
    config_maps.peek()?;
    let mut found = config_maps.filter_map(|manifest| manifest.data?.rules);
    Some(match (found.next(), found.next()) {
        (None, _) => Rules::from_config_map(None),
        (Some(rules), None) => {
            Rules::parse(&rules.value).map_err(|error| relocate(error, &rules, source))
        }
        (Some(_), Some(second)) => Err(RulesError::at(
            &second,
            "a second ConfigMap holds rules; give only one",
        )),
    })
}

/// Moves an error's position from the embedded text to the file, where that is a literal block.
fn relocate(error: RulesError, embedded: &Word, source: &str) -> RulesError {
    let in_file = |inner: Position| {
        let line_at = |text: &'_ str, line: u64| {
            Some(
                text.lines()
                    .nth(usize::try_from(line).ok()?.checked_sub(1)?)?
                    .to_owned(),
            )
        };
        let wanted = line_at(&embedded.value, inner.line)?;
        let blank_lines = embedded
            .value
            .lines()
            .take_while(|line| line.trim().is_empty())
            .count() as u64;
        let line = (embedded.defined.line() + inner.line).checked_sub(1 + blank_lines)?;
        let indent = line_at(source, line)?.strip_suffix(&wanted)?.len() as u64;
        Some(Position {
            line,
            column: inner.column + indent,
        })
    };
    match error.position.and_then(in_file) {
        Some(position) => RulesError {
            position: Some(position),
            ..error
        },
        None => RulesError::at(embedded, format!("in these rules, {error}")),
    }
}
