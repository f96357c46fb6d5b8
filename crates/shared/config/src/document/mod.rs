//! The one reader of YAML and JSON files: configuration and static pod manifests.

mod decode;
pub mod tree;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Error, Place, text};
use tree::Node;

/// How deep lists and maps may nest. A pod needs half of this, and twice as much overflows a debug
/// build's stack.
pub const MAX_DOCUMENT_DEPTH: usize = 32;
/// How many keys and values a file may hold, with its aliases expanded.
pub const MAX_DOCUMENT_NODES: usize = 100_000;
const MOST_UNKNOWN_FIELDS: usize = 100;

/// A file, decoded.
#[derive(Debug)]
pub struct Document<T> {
    pub value: T,
    /// The fields that `T` doesn't have: the first hundred, so that a log stays bounded.
    pub unknown_fields: Vec<Place>,
    pub source: Source,
}

/// A parsed file, which knows the line of each field.
#[derive(Debug)]
pub struct Source {
    pub path: PathBuf,
    pub root: Node,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = text::read(path)?;
        let root =
            tree::parse(&text).map_err(|(line, message)| Place::file(path, line).error(message))?;
        Ok(Self {
            path: path.to_owned(),
            root,
        })
    }

    /// The place of a field such as `spec.containers[0].name`. A missing field gets the line of
    /// what should hold it.
    pub fn place(&self, field: &str) -> Place {
        Place::File {
            path: self.path.clone(),
            line: Some(self.root.line_of(field)),
            field: field.to_owned(),
        }
    }
}

/// Reads one object from a YAML or JSON file, as Kubernetes' own programs would. It blocks.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> Result<Document<T>, Error> {
    let source = Source::read(path)?;
    if source.root.is_null() {
        return Err(Place::file(path, None).error("the file is empty"));
    }
    let mut unknown_fields = Vec::new();
    let mut note = |field: serde_ignored::Path<'_>| {
        if unknown_fields.len() < MOST_UNKNOWN_FIELDS {
            unknown_fields.push(source.place(&spell(&field)));
        }
    };
    let decoder = serde_ignored::Deserializer::new(decode::Decoder(&source.root), &mut note);
    let value = serde_path_to_error::deserialize(decoder).map_err(|error| {
        let field = error.path().to_string();
        source
            .place(if field == "." { "" } else { &field })
            .error(error.inner())
    })?;
    Ok(Document {
        value,
        unknown_fields,
        source,
    })
}

fn spell(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spell(parent)),
        Path::Map { parent, key } => join(&spell(parent), key),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => spell(parent),
    }
}

/// The path of the field `key` in the map at `parent`.
pub fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() {
        key.to_owned()
    } else {
        format!("{parent}.{key}")
    }
}

#[cfg(test)]
mod tests;
