//! Finds where a piece of a scalar's value was written.
//!
//! Quoting, folding and indenting neither add nor drop a letter or digit. So the value and its source are walked side
//! by side, from one letter or digit to the next.

use std::ops::Range;

use super::{Node, Style};

/// It goes on from the last piece, so that all the pieces of a long value, in order, take one pass.
#[derive(Default)]
pub struct Locator {
    node_start: usize,
    in_value: usize,
    in_source: usize,
}

impl Locator {
    /// The piece's bytes in the source, unless it is written with escapes or through an alias.
    pub fn find(&mut self, node: Node<'_>, piece: Range<usize>) -> Option<Range<usize>> {
        let has_escapes = node.style()? == Style::DoubleQuoted;
        let value = node.text()?.as_bytes();
        let source = node.document.source.as_bytes().get(node.bytes())?;
        if self.node_start != node.bytes().start || self.in_value > piece.start {
            *self = Self {
                node_start: node.bytes().start,
                ..Self::default()
            };
        }
        let text = value.get(piece.clone())?;
        // An IPv6 host starts with a bracket.
        let lead = text.iter().position(u8::is_ascii_alphanumeric)?;
        let passed = value.get(self.in_value..piece.start)?;
        let mut letters_to_pass = passed.iter().filter(|b| b.is_ascii_alphanumeric()).count();
        let mut position = self.in_source;
        loop {
            let character = Character::read(source.get(position..)?, has_escapes)?;
            if character.is_alphanumeric {
                if letters_to_pass == 0 {
                    break;
                }
                letters_to_pass -= 1;
            }
            position += character.length;
        }
        self.in_value = piece.start;
        self.in_source = position;
        let position = position.checked_sub(lead)?;
        let start = self.node_start + position;
        let is_verbatim = source.get(position..)?.starts_with(text);
        is_verbatim.then_some(start..start + piece.len())
    }
}

/// One byte of the source, or one escape.
struct Character {
    length: usize,
    is_alphanumeric: bool,
}

impl Character {
    fn read(source: &[u8], has_escapes: bool) -> Option<Self> {
        let first = *source.first()?;
        if first != b'\\' || !has_escapes {
            return Some(Self {
                length: 1,
                is_alphanumeric: first.is_ascii_alphanumeric(),
            });
        }
        let length = match source.get(1)? {
            b'x' => 4,
            b'u' => 6,
            b'U' => 10,
            _ => 2,
        };
        let digits = str::from_utf8(source.get(2..length)?).ok()?;
        let code = u8::from_str_radix(digits, 16);
        Some(Self {
            length,
            is_alphanumeric: code.is_ok_and(|code| code.is_ascii_alphanumeric()),
        })
    }
}
