//! The one reader of YAML and JSON files: configuration and static pod manifests.

mod decode;
pub mod tree;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::{Error, Location, text};
use tree::Node;

/// How deeply lists and maps may nest. A pod needs half of this, and twice this would overflow the
/// stack of a debug build.
pub const MAX_DOCUMENT_DEPTH: usize = 32;
/// How many keys and values a file may hold, with its aliases expanded.
pub const MAX_DOCUMENT_NODES: usize = 100_000;
const MAX_UNKNOWN_FIELDS: usize = 100;

/// A file that has been decoded into a `T`.
#[derive(Debug)]
pub struct Document<T> {
    pub value: T,
    /// The file's fields that `T` doesn't have. Only the first hundred are kept, to bound the log.
    pub unknown_fields: Vec<Location>,
    pub source: ParsedFile,
}

/// A parsed file, which knows the line of each field.
#[derive(Debug)]
pub struct ParsedFile {
    pub path: PathBuf,
    pub root: Node,
}

impl ParsedFile {
    /// Reads and parses a file that holds at most one document. It blocks on the disk.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = text::read(path)?;
        let root = tree::parse(&text).map_err(|error| error.in_file(path))?;
        Ok(Self {
            path: path.to_owned(),
            root,
        })
    }

    /// The location of a field such as `spec.containers[0].name`. A missing field gets the line of
    /// the map that should hold it.
    pub fn location(&self, field: &str) -> Location {
        Location::File {
            path: self.path.clone(),
            line: Some(self.root.line_of(field)),
            field: field.to_owned(),
        }
    }
}

/// Reads one object from a YAML or JSON file, as Kubernetes' own programs would. It blocks.
pub fn read_document<T: DeserializeOwned>(path: &Path) -> Result<Document<T>, Error> {
    let source = ParsedFile::read(path)?;
    if source.root.is_null() {
        return Err(Location::file(path, None).error("the file is empty"));
    }
    let mut unknown_fields = Vec::new();
    let mut record_unknown = |field: serde_ignored::Path<'_>| {
        if unknown_fields.len() < MAX_UNKNOWN_FIELDS {
            unknown_fields.push(source.location(&field_path(&field)));
        }
    };
    let decoder =
        serde_ignored::Deserializer::new(decode::Decoder(&source.root), &mut record_unknown);
    let value = serde_path_to_error::deserialize(decoder).map_err(|error| {
        let field = error.path().to_string();
        source
            .location(if field == "." { "" } else { &field })
            .error(error.inner())
    })?;
    Ok(Document {
        value,
        unknown_fields,
        source,
    })
}

/// Writes a path as Kubernetes does: `spec.containers[0].name`.
fn field_path(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Map { parent, key } => join(&field_path(parent), key),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_path(parent),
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
