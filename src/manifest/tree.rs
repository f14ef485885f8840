//! YAML or JSON as a tree that remembers where each scalar was written.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;

use anyhow::{anyhow, ensure};
use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::text::paste_hint;

const MAX_MERGE_DEPTH: usize = 16;
/// Aliases can make a small file look endless, so reading it may visit each node only this often.
const VISITS_PER_NODE: usize = 200;

enum Content<'a> {
    Scalar {
        value: Cow<'a, str>,
        is_plain: bool,
    },
    Alias(usize),
    List(Vec<usize>),
    /// Keys and values in turn.
    Map(Vec<usize>),
}

struct Entry<'a> {
    content: Content<'a>,
    bytes: Range<usize>,
}

pub struct Document<'a> {
    source: &'a str,
    entries: Vec<Entry<'a>>,
    visits_left: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Node<'d> {
    document: &'d Document<'d>,
    entry: &'d Entry<'d>,
}

/// Errors give a place and the parser's complaint, and never the text there, which may be secret.
pub fn for_each_document(
    source: &str,
    mut visit: impl FnMut(Node<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let start = source.len() - source.trim_start_matches('\u{feff}').len();
    for part in
        json_values(source, start).unwrap_or_else(|| std::iter::once(start..source.len()).collect())
    {
        let mut document = Document {
            source,
            entries: Vec::new(),
            visits_left: Cell::new(0),
        };
        let (mut open, mut anchors) = (Vec::new(), HashMap::new());
        let mut parser = Parser::new_from_str(source.get(part.clone()).unwrap_or_default());
        while let Some(next) = parser.next_event() {
            let (event, span) = next.map_err(|error| {
                let line = line_at(source, part.start) + error.marker().line().saturating_sub(1);
                let (column, hint) = (
                    error.marker().col() + 1,
                    paste_hint(source).unwrap_or_default(),
                );
                anyhow!(
                    "line {line}, column {column}: not YAML or JSON: {}{hint}",
                    error.info()
                )
            })?;
            let bytes = span.byte_range().map_or(0..0, |bytes| {
                part.start + bytes.start..part.start + bytes.end
            });
            let (content, anchor) = match event {
                Event::Scalar(value, style, anchor, _) => (
                    Content::Scalar {
                        value,
                        is_plain: style == ScalarStyle::Plain,
                    },
                    anchor,
                ),
                Event::SequenceStart(_, anchor, _) => (Content::List(Vec::new()), anchor),
                Event::MappingStart(_, anchor, _) => (Content::Map(Vec::new()), anchor),
                Event::Alias(anchor) => (
                    Content::Alias(anchors.get(&anchor).copied().unwrap_or(usize::MAX)),
                    0,
                ),
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::DocumentEnd => {
                    document
                        .visits_left
                        .set(document.entries.len() * VISITS_PER_NODE + 1);
                    document.node(0).map_or(Ok(()), &mut visit)?;
                    ensure!(
                        document.visits_left.get() > 0,
                        "line {}: too many aliases",
                        line_at(source, bytes.start)
                    );
                    document.entries.clear();
                    anchors.clear();
                    continue;
                }
                _ => continue,
            };
            let id = document.entries.len();
            let parent = open
                .last()
                .and_then(|parent: &usize| document.entries.get_mut(*parent));
            if let Some(Entry {
                content: Content::List(children) | Content::Map(children),
                ..
            }) = parent
            {
                children.push(id);
            }
            open.extend(matches!(content, Content::List(_) | Content::Map(_)).then_some(id));
            anchors.extend((anchor != 0).then_some((anchor, id)));
            document.entries.push(Entry { content, bytes });
        }
    }
    Ok(())
}

/// kubectl takes JSON objects one after another, which YAML does not.
pub fn json_values(source: &str, start: usize) -> Option<Vec<Range<usize>>> {
    let text = source
        .get(start..)
        .filter(|text| text.trim_start().starts_with('{'))?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut parts = Vec::new();
    let mut from = start;
    while values.next().transpose().ok()?.is_some() {
        let end = start + values.byte_offset();
        parts.push(std::mem::replace(&mut from, end)..end);
    }
    Some(parts)
}

fn line_at(source: &str, byte: usize) -> usize {
    source.bytes().take(byte).filter(|b| *b == b'\n').count() + 1
}

impl Document<'_> {
    fn node(&self, id: usize) -> Option<Node<'_>> {
        self.visits_left.set(self.visits_left.get().checked_sub(1)?);
        Some(Node {
            document: self,
            entry: self.entries.get(id)?,
        })
    }
}

impl<'d> Node<'d> {
    /// What an alias stands for, or else the node itself.
    pub fn resolved(self) -> Self {
        if let Content::Alias(target) = self.entry.content {
            self.document.node(target).unwrap_or(self)
        } else {
            self
        }
    }

    pub fn bytes(self) -> Range<usize> {
        self.entry.bytes.clone()
    }

    pub fn line(self) -> usize {
        line_at(self.document.source, self.entry.bytes.start)
    }

    pub fn is_plain(self) -> bool {
        matches!(self.entry.content, Content::Scalar { is_plain: true, .. })
    }

    pub fn is_null(self) -> bool {
        matches!(&self.resolved().entry.content, Content::Scalar { value, is_plain: true } if ["", "~", "null"].contains(&&**value))
    }

    pub fn is_map(self) -> bool {
        matches!(self.resolved().entry.content, Content::Map(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.resolved().entry.content, Content::List(_))
    }

    pub fn text(self) -> Option<&'d str> {
        match &self.resolved().entry.content {
            Content::Scalar { value, .. } if !self.is_null() => Some(value),
            _ => None,
        }
    }

    /// Empty unless this is a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let ids = if let Content::List(ids) = &self.resolved().entry.content {
            &ids[..]
        } else {
            &[]
        };
        ids.iter().map_while(move |id| self.document.node(*id))
    }

    /// A map's entries in order, after those that `<<` merges in. Of equal keys the last one holds.
    pub fn entries(self) -> Vec<(&'d str, Self)> {
        self.entries_within(MAX_MERGE_DEPTH)
    }

    fn entries_within(self, depth: usize) -> Vec<(&'d str, Self)> {
        let (Content::Map(ids), 1..) = (&self.resolved().entry.content, depth) else {
            return Vec::new();
        };
        let pairs = ids.as_chunks().0.iter().map_while(|[key, value]| {
            Some((self.document.node(*key)?, self.document.node(*value)?))
        });
        let (merges, own): (Vec<_>, Vec<_>) = pairs
            .filter_map(|(key, value)| Some((key.text()?, value)))
            .partition(|(key, _)| *key == "<<");
        let merged: Vec<Self> = merges
            .into_iter()
            .flat_map(|(_, value)| value.items().chain([value]))
            .collect();
        merged
            .into_iter()
            .rev()
            .flat_map(|map| map.entries_within(depth - 1))
            .chain(own)
            .collect()
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.entries()
            .into_iter()
            .rfind(|(name, _)| *name == key)
            .map(|(_, value)| value)
    }

    pub fn at(self, path: &[&str]) -> Option<Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    pub fn text_at(self, path: &[&str]) -> Option<&'d str> {
        self.at(path)?.text()
    }

    /// Every alias in this node's document.
    pub fn aliases(self) -> impl Iterator<Item = Self> {
        let aliases = self
            .document
            .entries
            .iter()
            .filter(|entry| matches!(entry.content, Content::Alias(_)));
        aliases.map(move |entry| Self { entry, ..self })
    }
}
