//! Compares a view with the API's schema. A misspelt field would otherwise read as its default.
//!
//! Serde tells a deserializer the names of a struct's fields. So [`Probe`] poses as JSON that has
//! only one path in it, and reports the fields that a type asks for at the end of that path.

use std::cell::Cell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

type Fields = &'static [&'static str];

/// One [`super::Condition`] serves every kind, and writes these only where a controller sets them.
const OPTIONAL_IN_CONDITIONS: Fields = &[
    "lastUpdateTime",
    "lastProbeTime",
    "lastHeartbeatTime",
    "observedGeneration",
];

/// The fields that a view of several kinds writes for only some, each with a kind that lacks it.
const LACKING: [(&str, &str); 1] = [("ReplicationController", "status.terminatingReplicas")];

/// Panics if `View` has a field, at any depth, that `Api` lacks.
pub fn assert_subset<View: DeserializeOwned, Api: DeserializeOwned>() {
    let mut unknown = unknown_fields::<View, Api>();
    let kind = std::any::type_name::<Api>().rsplit("::").next();
    unknown.retain(|field| !LACKING.contains(&(kind.unwrap_or_default(), field)));
    assert_eq!(unknown, Vec::<String>::new());
}

fn unknown_fields<View: DeserializeOwned, Api: DeserializeOwned>() -> Vec<String> {
    assert!(!fields_at::<View>(&[]).is_empty(), "the view is no struct");
    let mut unknown = Vec::new();
    let mut paths = vec![Vec::new()];
    while let Some(parent) = paths.pop() {
        let known = fields_at::<Api>(&parent);
        for field in fields_at::<View>(&parent) {
            let path = [parent.as_slice(), &[field]].concat();
            let is_optional =
                parent.last() == Some(&"conditions") && OPTIONAL_IN_CONDITIONS.contains(field);
            if known.contains(field) {
                paths.push(path);
            } else if !is_optional {
                unknown.push(path.join("."));
            }
        }
    }
    unknown
}

/// The fields of the struct at `path` in `T`, or none if there is no struct there.
fn fields_at<T: DeserializeOwned>(path: &[&'static str]) -> Fields {
    let found = Cell::new(Fields::default());
    let _ = T::deserialize(Probe {
        path,
        found: &found,
    });
    found.get()
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'static str],
    found: &'a Cell<Fields>,
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("no struct is here"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some((field, path)) = self.path.split_first() else {
            self.found.set(fields);
            return Err(Error::custom("the path ends here"));
        };
        let entry = (*field, Self { path, ..self });
        visitor.visit_map(MapDeserializer::new([entry].into_iter()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new([self].into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new([("key", self)].into_iter()))
    }

    /// This tells [`crate::json::Preserved`] to hand the probe on to its view.
    fn is_human_readable(&self) -> bool {
        false
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct enum identifier ignored_any
    }
}

mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::unknown_fields;
    use crate::json::Preserved;
    use crate::views::view;

    view! {
        struct Misspelt {
            spec: Preserved<Spec>,
        }

        struct Spec {
            node_name: String,
            containers: Vec<Container>,
        }

        struct Container {
            image: String,
            imag: String,
        }
    }

    #[test]
    fn a_misspelt_field_is_found_at_any_depth() {
        assert_eq!(unknown_fields::<Misspelt, Pod>(), ["spec.containers.imag"]);
    }
}
