//! A document as a tree whose nodes know their lines.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::{MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_NODES};

#[derive(Debug)]
pub struct Node {
    /// For a value in a map, the line of its key.
    pub line: u64,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Parses one YAML document, which JSON is too. An error has a line, where known, and a message.
pub(super) fn parse(text: &str) -> Result<Node, (Option<u64>, String)> {
    let mut documents = parse_all(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err((
            Some(second.line),
            "a second document starts here: a file holds one".to_owned(),
        )),
        (first, None) => Ok(first.unwrap_or(Node {
            line: 1,
            content: Content::Scalar(Value::Null),
        })),
    }
}

/// Parses every document that isn't empty.
pub fn parse_all(text: &str) -> Result<Vec<Node>, (Option<u64>, String)> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DOCUMENT_DEPTH;
    budget.max_nodes = MAX_DOCUMENT_NODES;
    budget.max_total_scalar_bytes = 2 * crate::text::MAX_FILE_BYTES as usize;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;

    let documents =
        serde_saphyr::from_str_multiple_with_options::<Spanned<Content>, Vec<_>>(text, options);
    Ok(documents
        .map_err(|error| explain(&error))?
        .into_iter()
        .map(Node::from)
        .filter(|d| !d.is_null())
        .collect())
}

fn explain(error: &serde_saphyr::Error) -> (Option<u64>, String) {
    // A limit is met in the scanner, in the parser or inside an alias, and only the message is
    // common to the three.
    let said = UserMessageFormatter.format_message(error);
    let message = if said.contains("breached: Depth") || said == "recursion limit exceeded" {
        format!("nested deeper than the limit of {MAX_DOCUMENT_DEPTH}")
    } else if said.contains("breached: Nodes") {
        format!("more keys and values than the limit of {MAX_DOCUMENT_NODES}")
    } else {
        said.into_owned()
    };
    (error.location().map(|location| location.line()), message)
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|(key, node)| (key.clone(), node.to_json()))
                .collect(),
        }
    }

    /// The line of the deepest node on the way to `path`. A key may hold dots, and may be written
    /// in brackets.
    pub fn line_of(&self, path: &str) -> u64 {
        let path = path.strip_prefix('.').unwrap_or(path);
        let bracketed = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let step = match (&self.content, bracketed) {
            (Content::List(items), Some((index, rest))) => index
                .parse()
                .ok()
                .and_then(|index: usize| items.get(index))
                .map(|node| (node, rest)),
            (Content::Map(entries), Some((name, rest))) => entries
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, node)| (node, rest)),
            (Content::Map(entries), None) => entries
                .iter()
                .filter_map(|(key, node)| Some((node, path.strip_prefix(key.as_str())?)))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len()),
            _ => None,
        };
        step.map_or(self.line, |(node, rest)| node.line_of(rest))
    }
}

impl From<Spanned<Content>> for Node {
    fn from(spanned: Spanned<Content>) -> Self {
        Self {
            line: spanned.referenced.line(),
            content: spanned.value,
        }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Builder {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// JSON doesn't tell 110 from 110.0 or 1.1e2.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Content, E> {
        let is_whole = value.fract() == 0.0 && value.abs() < 1e15;
        Ok(Content::Scalar(if is_whole {
            (value as i64).into()
        } else {
            value.into()
        }))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element::<Spanned<Content>>()? {
            items.push(item.into());
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, content)) = map.next_entry::<Spanned<String>, Content>()? {
            entries.push((
                key.value,
                Node {
                    line: key.referenced.line(),
                    content,
                },
            ));
        }
        Ok(Content::Map(entries))
    }
}
