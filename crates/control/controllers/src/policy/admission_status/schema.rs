//! OpenAPI schemas, and the CEL types that they stand for.
//!
//! A field's type is worked out only when an expression selects it, since schemas refer to each
//! other in circles.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;

use super::kinds::GroupVersionKind;
use super::types::{Fields, Type};
use crate::json::Lenient;

/// References, lists and maps that lead on for longer than this stand for an unknown type.
const MAX_HOPS: usize = 32;
/// How an expression spells the characters that a CEL name can't have.
const ESCAPES: [(&str, &str); 4] = [
    ("__underscores__", "__"),
    ("__dot__", "."),
    ("__dash__", "-"),
    ("__slash__", "/"),
];

/// The OpenAPI document of one version of one group.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Document {
    components: Components,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Components {
    /// A schema that is nested too deep to read leaves the others usable.
    schemas: BTreeMap<String, Lenient<Schema>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Schema {
    r#type: String,
    format: String,
    #[serde(rename = "$ref")]
    reference: String,
    /// A reference that has a description of its own is wrapped in this.
    all_of: Vec<Schema>,
    properties: BTreeMap<String, Schema>,
    additional_properties: Option<Box<Values>>,
    items: Option<Box<Schema>>,
    #[serde(rename = "x-kubernetes-int-or-string")]
    is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<GroupVersionKind>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Values {
    Typed(Schema),
    AreAllowed(bool),
}

/// A kind, with the document that has its schema.
pub struct KindSchema {
    pub kind: GroupVersionKind,
    document: Arc<Document>,
    definition: String,
}

impl KindSchema {
    pub fn find(document: &Arc<Document>, kind: &GroupVersionKind) -> Option<Self> {
        let mut schemas = document.components.schemas.iter();
        let (definition, _) = schemas.find(|(_, schema)| schema.kinds.contains(kind))?;
        Some(Self {
            kind: kind.clone(),
            document: document.clone(),
            definition: definition.clone(),
        })
    }

    pub fn cel_type(&self) -> Option<Type<'_>> {
        let schema = self.document.components.schemas.get(&self.definition)?;
        self.document.type_of(schema, &self.kind.kind, MAX_HOPS)
    }
}

impl Document {
    /// `None` if the schema doesn't say. An object's type is named after `path`, which leads to it.
    fn type_of<'a>(&'a self, schema: &'a Schema, path: &str, hops: usize) -> Option<Type<'a>> {
        let hops = hops.checked_sub(1)?;
        let mut references = [schema].into_iter().chain(&schema.all_of);
        if let Some(name) = references.find_map(Schema::referenced_name) {
            return self.type_of(self.components.schemas.get(name)?, path, hops);
        }
        if schema.is_int_or_string || schema.format == "int-or-string" {
            return Some(Type::Dyn);
        }
        let within = |inner, step| self.type_of(inner, &format!("{path}.{step}"), hops);
        Some(match (schema.r#type.as_str(), schema.format.as_str()) {
            ("boolean", _) => Type::BOOL,
            ("integer", _) => Type::INT,
            ("number", _) => Type::Simple("double"),
            ("string", "byte") => Type::Simple("bytes"),
            ("string", "duration") => Type::Simple("duration"),
            ("string", "date" | "date-time") => Type::Simple("timestamp"),
            ("string", _) => Type::STRING,
            ("array", _) => Type::list(within(schema.items.as_ref()?, "@idx")?),
            ("object", _) => match schema.additional_properties.as_deref() {
                Some(Values::Typed(values)) => Type::map(Type::STRING, within(values, "@elem")?),
                _ => Type::Object(Rc::new(ObjectSchema {
                    document: self,
                    schema,
                    path: path.into(),
                })),
            },
            _ => return None,
        })
    }
}

impl Schema {
    fn referenced_name(&self) -> Option<&str> {
        self.reference.strip_prefix("#/components/schemas/")
    }

    /// Whether an object may have fields that the schema doesn't list.
    fn is_open(&self) -> bool {
        let others = self.additional_properties.as_deref();
        self.preserves_unknown_fields
            || self.properties.is_empty()
            || matches!(others, Some(Values::AreAllowed(true)))
    }
}

struct ObjectSchema<'a> {
    document: &'a Document,
    schema: &'a Schema,
    path: String,
}

impl<'a> Fields<'a> for ObjectSchema<'a> {
    fn type_name(&self) -> &str {
        &self.path
    }

    fn field(&self, name: &str) -> Option<Option<Type<'a>>> {
        let Some(field) = self.schema.properties.get(&unescape(name)) else {
            let is_implied =
                !self.schema.kinds.is_empty() && ["apiVersion", "kind", "metadata"].contains(&name);
            return (is_implied || self.schema.is_open()).then_some(None);
        };
        let path = format!("{}.{name}", self.path);
        Some(self.document.type_of(field, &path, MAX_HOPS))
    }
}

/// The name in the schema of a field that an expression spells like this.
fn unescape(spelled: &str) -> String {
    let keywords = "true false null in as break const continue else for function if import let \
                    loop package namespace return var void while";
    let inner = spelled.strip_prefix("__");
    if let Some(inner) = inner.and_then(|rest| rest.strip_suffix("__"))
        && keywords.split(' ').any(|keyword| keyword == inner)
    {
        return inner.into();
    }
    let mut name = String::new();
    let mut rest = spelled;
    loop {
        let mut escapes = ESCAPES.iter();
        if let Some((after, plain)) =
            escapes.find_map(|(escape, plain)| Some((rest.strip_prefix(escape)?, plain)))
        {
            name.push_str(plain);
            rest = after;
            continue;
        }
        let mut characters = rest.chars();
        let Some(character) = characters.next() else {
            return name;
        };
        name.push(character);
        rest = characters.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_names_are_read_from_left_to_right() {
        for (spelled, name) in [
            ("__namespace__", "namespace"),
            ("__name__", "__name__"),
            ("a__dot__b__slash__c___dash__", "a.b/c_-"),
            ("__underscores__dot__underscores__", "__dot__"),
        ] {
            assert_eq!(unescape(spelled), name);
        }
    }
}
