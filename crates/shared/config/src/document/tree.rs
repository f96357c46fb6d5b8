//! Parses YAML or JSON into a tree whose nodes know their lines.

use std::fmt;
use std::path::Path;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{
    ExternalMessageSource, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

use super::{MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_NODES};
use crate::{Error, Location};

/// A value in a document.
#[derive(Debug)]
pub struct Node {
    /// The line on which it starts. For a value in a map, that is its key's line.
    pub line: u64,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Text that isn't YAML, or that passes one of our limits.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct SyntaxError {
    line: Option<u64>,
    kind: SyntaxErrorKind,
}

#[derive(Debug, thiserror::Error)]
enum SyntaxErrorKind {
    #[error("a second document starts here: a file holds one")]
    SecondDocument,
    #[error("nested deeper than the limit of {MAX_DOCUMENT_DEPTH}")]
    TooDeep,
    #[error("more keys and values than the limit of {MAX_DOCUMENT_NODES}")]
    TooManyNodes,
    #[error("{}", UserMessageFormatter.format_message(.0))]
    Yaml(Box<serde_saphyr::Error>),
}

impl SyntaxError {
    /// The same error, with the file's name and the line in its message.
    pub fn in_file(self, path: &Path) -> Error {
        Location::file(path, self.line).error(self)
    }
}

impl From<serde_saphyr::Error> for SyntaxError {
    fn from(error: serde_saphyr::Error) -> Self {
        let line = error.location().map(|location| location.line());
        let kind = exceeded_limit(&error).unwrap_or_else(|| SyntaxErrorKind::Yaml(Box::new(error)));
        Self { line, kind }
    }
}

/// A limit may be met in the scanner, in the parser, or inside an alias.
fn exceeded_limit(error: &serde_saphyr::Error) -> Option<SyntaxErrorKind> {
    use serde_saphyr::Error::{AliasError, Budget, ExternalMessage};
    match error.without_snippet() {
        AliasError { error, .. } => exceeded_limit(error),
        Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => Some(SyntaxErrorKind::TooDeep),
        Budget {
            breach: BudgetBreach::Nodes { .. },
            ..
        } => Some(SyntaxErrorKind::TooManyNodes),
        ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(scan)
                if matches!(scan.kind(), ErrorKind::RecursionLimitExceeded) =>
            {
                Some(SyntaxErrorKind::TooDeep)
            }
            _ => None,
        },
        _ => None,
    }
}

/// Parses a text that holds at most one YAML document. JSON is YAML too.
pub(super) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let mut documents = parse_all(text)?.into_iter();
    let first = documents.next().unwrap_or(Node {
        line: 1,
        content: Content::Scalar(Value::Null),
    });
    match documents.next() {
        Some(second) => Err(SyntaxError {
            line: Some(second.line),
            kind: SyntaxErrorKind::SecondDocument,
        }),
        None => Ok(first),
    }
}

/// Parses every document that isn't empty.
pub fn parse_all(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DOCUMENT_DEPTH;
    budget.max_nodes = MAX_DOCUMENT_NODES;
    budget.max_total_scalar_bytes = 2 * crate::text::MAX_FILE_BYTES as usize;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;

    let documents: Vec<Spanned<Content>> =
        serde_saphyr::from_str_multiple_with_options(text, options)?;
    let nodes = documents.into_iter().map(Node::from);
    Ok(nodes.filter(|node| !node.is_null()).collect())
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

    /// The line of the field at `path`, or of its deepest ancestor that exists. A key may hold
    /// dots, and may be written in brackets.
    pub fn line_of(&self, path: &str) -> u64 {
        match self.child_on(path.strip_prefix('.').unwrap_or(path)) {
            Some((child, rest)) => child.line_of(rest),
            None => self.line,
        }
    }

    /// The child that `path` starts with, and the rest of the path.
    fn child_on<'p>(&self, path: &'p str) -> Option<(&Self, &'p str)> {
        let bracketed = path.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        match (&self.content, bracketed) {
            (Content::List(items), Some((index, rest))) => {
                Some((items.get(index.parse::<usize>().ok()?)?, rest))
            }
            (Content::Map(entries), Some((name, rest))) => {
                let (_, node) = entries.iter().find(|(key, _)| key == name)?;
                Some((node, rest))
            }
            // The longest key that fits wins.
            (Content::Map(entries), None) => entries
                .iter()
                .filter_map(|(key, node)| Some((node, path.strip_prefix(key.as_str())?)))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len()),
            _ => None,
        }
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
        deserializer.deserialize_any(ContentVisitor)
    }
}

/// Builds a node from whatever value the parser finds.
struct ContentVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for ContentVisitor {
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
