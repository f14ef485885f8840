//! A short cut for JSON as the API server writes it, which reads a review in half of serde_json's time.
//!
//! It judges nothing. At white space, a fraction, a fault or anything else unusual it gives up, and
//! serde_json decides. So what it does accept, serde_json would have read in the same way.

mod skip;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Visitor};

pub fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    let mut reader = Reader {
        text,
        rest: text.as_bytes(),
    };
    let value = T::deserialize(&mut reader).ok()?;
    matches!(reader.rest, b"" | b"\n").then_some(value)
}

#[derive(Debug, thiserror::Error)]
#[error("this is left to serde_json")]
struct GaveUp;

impl de::Error for GaveUp {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

struct Reader<'a> {
    text: &'a str,
    /// The end of `text` that is yet to be read.
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Whether this comes next, in which case it is passed.
    fn takes<const N: usize>(&mut self, token: &[u8; N]) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect<const N: usize>(&mut self, token: &[u8; N]) -> Result<(), GaveUp> {
        self.rest = self.rest.strip_prefix(token).ok_or(GaveUp)?;
        Ok(())
    }

    /// Both are ends of the text.
    fn between(&self, from: &[u8], to: &[u8]) -> Option<&'a str> {
        let length = self.text.len();
        self.text.get(length - from.len()..length - to.len())
    }

    /// Passes a string only if it has no escapes.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let start = self.rest.strip_prefix(b"\"")?;
        let end = skip::plain_text(start);
        self.rest = end.strip_prefix(b"\"")?;
        self.between(start, end)
    }

    fn escaped_string(&mut self) -> Option<String> {
        let start = self.rest;
        self.rest = skip::string(start.strip_prefix(b"\"")?)?;
        serde_json::from_str(self.between(start, self.rest)?).ok()
    }
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = GaveUp;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        if let Some(text) = self.plain_string() {
            visitor.visit_borrowed_str(text)
        } else if self.takes(b"{") {
            let value = visitor.visit_map(Members::of(self))?;
            self.expect(b"}")?;
            Ok(value)
        } else if self.takes(b"[") {
            let value = visitor.visit_seq(Members::of(self))?;
            self.expect(b"]")?;
            Ok(value)
        } else if self.takes(b"true") {
            visitor.visit_bool(true)
        } else if self.takes(b"false") {
            visitor.visit_bool(false)
        } else if self.takes(b"null") {
            visitor.visit_unit()
        } else {
            visitor.visit_string(self.escaped_string().ok_or(GaveUp)?)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        if self.takes(b"null") {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, GaveUp> {
        self.rest = skip::value(self.rest, 0).ok_or(GaveUp)?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}

/// The entries of an object or the items of an array, without the closing bracket.
struct Members<'r, 'de> {
    reader: &'r mut Reader<'de>,
    is_first: bool,
}

impl<'r, 'de> Members<'r, 'de> {
    fn of(reader: &'r mut Reader<'de>) -> Self {
        Self {
            reader,
            is_first: true,
        }
    }

    fn has_another(&mut self) -> bool {
        if self.is_first {
            self.is_first = false;
            return !matches!(self.reader.rest.first(), Some(b'}' | b']'));
        }
        self.reader.takes(b",")
    }
}

impl<'de> de::MapAccess<'de> for Members<'_, 'de> {
    type Error = GaveUp;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, GaveUp> {
        if !self.has_another() {
            return Ok(None);
        }
        let key = self.reader.plain_string().ok_or(GaveUp)?;
        seed.deserialize(BorrowedStrDeserializer::new(key))
            .map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, GaveUp> {
        self.reader.expect(b":")?;
        seed.deserialize(&mut *self.reader)
    }
}

impl<'de> de::SeqAccess<'de> for Members<'_, 'de> {
    type Error = GaveUp;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, GaveUp> {
        if !self.has_another() {
            return Ok(None);
        }
        seed.deserialize(&mut *self.reader).map(Some)
    }
}
