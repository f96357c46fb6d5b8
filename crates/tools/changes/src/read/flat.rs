//! A JSON object as a list of dotted paths and plain values, read without building a tree.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

const MOST_ENTRIES: usize = 4 * super::MAX_COLUMNS;
const LONGEST_PATH: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    Number(f64),
    Text(String),
}

impl Leaf {
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
        }
    }
}

/// Nulls are left out, and so are lists, but for their texts, which are joined.
#[derive(Default)]
pub struct Flat {
    paths: String,
    entries: Vec<(Range<usize>, Leaf)>,
    current: String,
}

impl Flat {
    pub fn parse(&mut self, json: &str) -> serde_json::Result<()> {
        self.paths.clear();
        self.entries.clear();
        self.current.clear();
        serde_json::Deserializer::from_str(json).deserialize_map(self)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Leaf)> {
        self.entries
            .iter()
            .map(|(path, leaf)| (&self.paths[path.clone()], leaf))
    }

    pub fn get(&self, path: &str) -> Option<&Leaf> {
        self.entries()
            .find(|(each, _)| *each == path)
            .map(|(_, leaf)| leaf)
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        if let Leaf::Text(text) = self.get(path)? {
            Some(text)
        } else {
            None
        }
    }

    pub fn number(&self, path: &str) -> Option<f64> {
        if let Leaf::Number(number) = self.get(path)? {
            Some(*number)
        } else {
            None
        }
    }

    fn push<E: Error>(&mut self, leaf: Leaf) -> Result<(), E> {
        if self.entries.len() == MOST_ENTRIES || self.current.len() > LONGEST_PATH {
            return Err(E::custom(format!(
                "past the limit of {MOST_ENTRIES} values, or {LONGEST_PATH} bytes in a name"
            )));
        }
        let start = self.paths.len();
        self.paths.push_str(&self.current);
        self.entries.push((start..self.paths.len(), leaf));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Flat {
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

impl<'de> Visitor<'de> for &mut Flat {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object for each run")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.push(Leaf::Text(value.to_string()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.push(Leaf::Number(value as f64))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.push(Leaf::Number(value as f64))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.push(Leaf::Number(value))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.push(Leaf::Text(value.trim().into()))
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
            self.push(Leaf::Text(texts.join(", ")))
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent = self.current.len();
        while let Some(Name(name)) = map.next_key()? {
            self.current
                .extend([if parent > 0 { "." } else { "" }, name.trim()]);
            map.next_value_seed(&mut *self)?;
            self.current.truncate(parent);
        }
        Ok(())
    }
}
