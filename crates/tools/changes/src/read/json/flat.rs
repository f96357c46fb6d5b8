//! Reads a JSON object as a list of dotted paths and their values, without building a tree.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::read::limits::MAX_COLUMNS;

const MAX_ENTRIES: usize = 4 * MAX_COLUMNS;
const MAX_PATH_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Number(f64),
    Text(String),
}

impl Scalar {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
        }
    }
}

/// One object. Nulls are left out. A list becomes one text, which joins the strings in it.
///
/// It can be used for one object after another, and then allocates little.
#[derive(Default)]
pub struct FlatObject {
    /// All the entries' paths, one after another.
    paths: String,
    /// Each entry's place in `paths`, and its value.
    entries: Vec<(Range<usize>, Scalar)>,
    /// The path of the value that is being read.
    current: String,
}

impl FlatObject {
    /// Replaces the content with that of `json`.
    pub fn parse(&mut self, json: &str) -> serde_json::Result<()> {
        self.paths.clear();
        self.entries.clear();
        self.current.clear();
        serde_json::Deserializer::from_str(json).deserialize_map(self)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Scalar)> {
        self.entries
            .iter()
            .map(|(path, scalar)| (&self.paths[path.clone()], scalar))
    }

    pub fn get(&self, path: &str) -> Option<&Scalar> {
        self.entries()
            .find(|(each, _)| *each == path)
            .map(|(_, scalar)| scalar)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        match self.get(path)? {
            Scalar::Text(text) => Some(text),
            Scalar::Number(_) => None,
        }
    }

    pub fn number(&self, path: &str) -> Option<f64> {
        match self.get(path)? {
            Scalar::Number(number) => Some(*number),
            Scalar::Text(_) => None,
        }
    }

    fn push<E: Error>(&mut self, scalar: Scalar) -> Result<(), E> {
        if self.entries.len() == MAX_ENTRIES || self.current.len() > MAX_PATH_BYTES {
            return Err(E::custom(format!(
                "past the limit of {MAX_ENTRIES} values, or {MAX_PATH_BYTES} bytes in a name"
            )));
        }
        let start = self.paths.len();
        self.paths.push_str(&self.current);
        self.entries.push((start..self.paths.len(), scalar));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut FlatObject {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Item {
    Text(String),
    Other(IgnoredAny),
}

impl<'de> Visitor<'de> for &mut FlatObject {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object for each run")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.push(Scalar::Text(value.to_string()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.push(Scalar::Number(value as f64))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.push(Scalar::Number(value as f64))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.push(Scalar::Number(value))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.push(Scalar::Text(value.trim().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut texts = Vec::new();
        while let Some(item) = items.next_element()? {
            if let Item::Text(text) = item {
                texts.push(text);
            }
        }
        if texts.is_empty() {
            Ok(())
        } else {
            self.push(Scalar::Text(texts.join(", ")))
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent_length = self.current.len();
        while let Some(Name(name)) = map.next_key()? {
            if parent_length > 0 {
                self.current.push('.');
            }
            self.current.push_str(name.trim());
            map.next_value_seed(&mut *self)?;
            self.current.truncate(parent_length);
        }
        Ok(())
    }
}
