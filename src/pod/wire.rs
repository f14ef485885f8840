//! Building blocks that read JSON without copying it, and without growing with what a Pod holds.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// `{},` is three bytes on the wire and a hundred in memory, so lists stop here.
pub const MAX_ITEMS: usize = 10_000;

/// A string that borrows from the request unless it has escapes. Null reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Borrow;
        impl<'de> Visitor<'de> for Borrow {
            type Value = Cow<'de, str>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }
            fn visit_borrowed_str<E>(self, value: &'de str) -> Result<Self::Value, E> {
                Ok(value.into())
            }
            fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
                Ok(value.to_owned().into())
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok("".into())
            }
        }
        deserializer.deserialize_any(Borrow).map(Self)
    }
}

/// The first [`MAX_ITEMS`] items of an array, or entries of an object. Null reads as empty.
#[derive(Clone, Debug)]
pub struct Bounded<T> {
    items: Vec<T>,
    pub is_cut: bool,
}

impl<T> Default for Bounded<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Bounded<T> {
    fn from(items: Vec<T>) -> Self {
        Self {
            items,
            is_cut: false,
        }
    }
}

impl<T> Deref for Bounded<T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> Bounded<T> {
    fn push(&mut self, item: T) {
        if self.items.len() < MAX_ITEMS {
            self.items.push(item);
        } else {
            self.is_cut = true;
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Bounded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Bounded<T>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }
            fn visit_unit<E>(self) -> Result<Self::Value, E> {
                Ok(Bounded::default())
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
                let mut list = Bounded::default();
                while !list.is_cut {
                    let Some(item) = items.next_element()? else {
                        return Ok(list);
                    };
                    list.push(item);
                }
                while items.next_element::<IgnoredAny>()?.is_some() {}
                Ok(list)
            }
        }
        deserializer.deserialize_any(Items(PhantomData))
    }
}

/// Something that takes in a JSON object of strings, one entry at a time.
pub trait StringMap<S>: Default {
    fn take(&mut self, key: S, value: S);
}

impl<S> StringMap<S> for Bounded<(S, S)> {
    fn take(&mut self, key: S, value: S) {
        self.push((key, value));
    }
}

/// Reads a [`StringMap`]; null reads as an empty one.
pub fn string_map<'de, D: Deserializer<'de>, S: Deserialize<'de>, M: StringMap<S>>(
    from: D,
) -> Result<M, D::Error> {
    struct Entries<S, M>(PhantomData<(S, M)>);
    impl<'de, S: Deserialize<'de>, M: StringMap<S>> Visitor<'de> for Entries<S, M> {
        type Value = M;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map of strings")
        }
        fn visit_unit<E>(self) -> Result<M, E> {
            Ok(M::default())
        }
        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<M, A::Error> {
            let mut map = M::default();
            while let Some((key, value)) = entries.next_entry()? {
                map.take(key, value);
            }
            Ok(map)
        }
    }
    from.deserialize_any(Entries(PhantomData))
}
