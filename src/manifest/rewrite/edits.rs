//! Turns what some values should say into changes to the bytes that they were written with.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{bail, ensure};
use serde_json::Value;

use crate::manifest::tree::{Locator, Node};

struct Edit {
    bytes: Range<usize>,
    text: Box<str>,
}

/// A scalar or alias, and the changes to its value, by their first bytes.
struct Change<'d> {
    node: Node<'d>,
    pieces: BTreeMap<usize, Edit>,
}

/// What each place in a document that names an image should say, by its first byte.
#[derive(Default)]
pub struct Wanted<'d>(BTreeMap<usize, Change<'d>>);

/// The changes to a whole file.
#[derive(Default)]
pub struct Edits(Vec<Edit>);

impl<'d> Wanted<'d> {
    pub fn set(&mut self, node: Node<'d>, piece: Range<usize>, text: &str) -> anyhow::Result<()> {
        let change = self.0.entry(node.bytes().start).or_insert_with(|| Change {
            node,
            pieces: BTreeMap::new(),
        });
        let edit = change.pieces.entry(piece.start).or_insert_with(|| Edit {
            bytes: piece,
            text: text.into(),
        });
        ensure!(
            *edit.text == *text,
            "line {}: Pods that need different images share this one through an alias",
            node.line()
        );
        Ok(())
    }

    /// What an alias will say if only its anchor is edited.
    fn through_anchor(&self, alias: Node<'_>) -> Option<String> {
        match self.0.get(&alias.resolved().bytes().start) {
            Some(change) => Some(change.new_value()),
            None => alias.text().map(String::from),
        }
    }
}

impl Change<'_> {
    fn new_value(&self) -> String {
        splice(self.node.text().unwrap_or_default(), self.pieces.values())
    }

    /// The edits that keep the scalar's style, unless it has escapes in the way, or would need quotes.
    fn in_place(&self) -> Option<Vec<Edit>> {
        let value = self.node.text()?;
        let mut locator = Locator::default();
        let mut edits = Vec::new();
        for Edit { bytes, text } in self.pieces.values() {
            if value.get(bytes.clone()) == Some(text) {
                continue;
            }
            if self.node.is_plain() && text.starts_with('[') {
                return None;
            }
            edits.push(Edit {
                bytes: locator.find(self.node, bytes.clone())?,
                text: text.clone(),
            });
        }
        Some(edits)
    }

    fn quoted(&self) -> Edit {
        Edit {
            bytes: self.node.bytes(),
            text: Value::from(self.new_value()).to_string().into(),
        }
    }
}

impl Edits {
    pub fn add(&mut self, root: Node<'_>, wanted: &Wanted<'_>) -> anyhow::Result<()> {
        for alias in root.aliases() {
            let is_wanted = wanted.0.contains_key(&alias.bytes().start);
            if !is_wanted && wanted.through_anchor(alias).as_deref() != alias.text() {
                bail!(
                    "line {}: this alias would change along with an image; write its value out",
                    alias.line()
                );
            }
        }
        for change in wanted.0.values() {
            if change.node.is_alias() {
                if wanted.through_anchor(change.node) != Some(change.new_value()) {
                    self.0.push(change.quoted());
                }
            } else if let Some(edits) = change.in_place() {
                self.0.extend(edits);
            } else {
                self.0.push(change.quoted());
            }
        }
        Ok(())
    }

    pub fn apply(mut self, source: &str) -> String {
        self.0.sort_unstable_by_key(|edit| edit.bytes.start);
        splice(source, self.0.iter())
    }
}

/// The edits come in order.
fn splice<'e>(source: &str, edits: impl Iterator<Item = &'e Edit> + Clone) -> String {
    let added: usize = edits.clone().map(|edit| edit.text.len()).sum();
    let mut result = String::with_capacity(source.len() + added);
    let mut copied = 0;
    for edit in edits {
        if let Some(before) = source.get(copied..edit.bytes.start) {
            result.push_str(before);
            result.push_str(&edit.text);
            copied = edit.bytes.end;
        }
    }
    result.push_str(source.get(copied..).unwrap_or_default());
    result
}
