//! The one place where the controllers touch raw JSON. Clippy forbids it in the rest of the crate.
//!
//! A controller reads a typed view of an object, which names only the fields that it uses, and
//! edits a copy of that view. The API server replaces the whole object on an update, so writing the
//! view would drop every other field. Instead, [`apply`] finds what the edit changed, and makes
//! the same changes to the object's own JSON.

#![allow(clippy::disallowed_types, clippy::disallowed_macros)]

mod lenient;
mod merge;
mod preserved;
mod template;
mod template_equivalence;
mod verbatim;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub use self::lenient::Lenient;
pub use self::preserved::{Opaque, Preserved};
pub use self::template::TemplateJson;
pub use self::verbatim::normalize;

/// Reads a typed value from an answer of the API server.
pub fn decode<T: DeserializeOwned>(answer: &[u8]) -> serde_json::Result<T> {
    serde_json::from_str(&normalize(String::from_utf8_lossy(answer).into_owned())?)
}

/// Makes the body of a request from a typed value.
pub fn encode(body: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    verbatim::write(&serde_json::to_value(body)?)
}

/// A typed value as JSON with sorted keys, to store in an annotation.
pub fn canonical_text(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_value(value)?.to_string())
}

/// Makes the body of an update: the JSON `original`, with the changes that lead from the view
/// `before` to the view `after`. Fields that the view doesn't name stay as they are.
pub fn apply<V: Serialize>(original: &str, before: &V, after: &V) -> serde_json::Result<Vec<u8>> {
    let mut object = verbatim::read(original)?;
    merge::apply_changes(&mut object, before, after)?;
    verbatim::write(&object)
}

/// Like [`apply`], but makes a JSON merge patch. The patch also holds all of `preconditions`.
pub fn merge_patch<V: Serialize>(
    original: &str,
    before: &V,
    after: &V,
    preconditions: &impl Serialize,
) -> serde_json::Result<Vec<u8>> {
    let original = verbatim::read(original)?;
    let mut edited = original.clone();
    merge::apply_changes(&mut edited, before, after)?;
    let mut patch = merge::difference(&original, &edited);
    merge::overlay(&mut patch, serde_json::to_value(preconditions)?);
    verbatim::write(&patch)
}

/// Reads a field of a view. Go writes `null` for some empty lists and maps.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
