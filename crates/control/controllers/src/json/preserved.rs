//! Parts of an object that are copied to another object, as a pod template is.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{merge, verbatim};

/// A view `V` that carries along the JSON that it was read from.
///
/// It is read and edited like a `V`. Wherever it is written, the fields that `V` doesn't name are
/// written with it.
#[derive(Clone, Default)]
pub struct Preserved<V> {
    /// `None` if the part was absent.
    original: Option<Rc<RawValue>>,
    view: V,
    /// Whether `view` may differ from what `original` reads as.
    may_be_edited: bool,
}

/// The view that names nothing. A `Preserved<Opaque>` holds JSON of any shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Opaque;

impl<'de> Deserialize<'de> for Opaque {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde::de::IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}

impl<V: Default + PartialEq + Serialize + DeserializeOwned> Preserved<V> {
    /// Reads the part through another view.
    pub fn view_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.to_json()?.to_string())
    }

    /// The whole part as JSON with sorted keys, so that equal parts give equal text.
    pub fn canonical_text(&self) -> serde_json::Result<String> {
        Ok(self.to_json()?.to_string())
    }

    pub(super) fn to_json(&self) -> serde_json::Result<Value> {
        let (mut json, before) = match &self.original {
            Some(text) if !self.may_be_edited => return verbatim::read(text.get()),
            Some(text) => (
                verbatim::read(text.get())?,
                serde_json::from_str(text.get())?,
            ),
            None => (Value::Null, V::default()),
        };
        if before != self.view {
            merge::apply_changes(&mut json, &before, &self.view)?;
        }
        Ok(json)
    }
}

/// A new part. Only the fields that differ from the view's defaults are written.
impl<V> From<V> for Preserved<V> {
    fn from(view: V) -> Self {
        Self {
            original: None,
            view,
            may_be_edited: true,
        }
    }
}

impl<V> Deref for Preserved<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.view
    }
}

impl<V> DerefMut for Preserved<V> {
    fn deref_mut(&mut self) -> &mut V {
        self.may_be_edited = true;
        &mut self.view
    }
}

/// Two parts are equal if they would be written the same.
impl<V: Default + PartialEq + Serialize + DeserializeOwned> PartialEq for Preserved<V> {
    fn eq(&self, other: &Self) -> bool {
        let own_text = self.original.as_deref().map(RawValue::get);
        let other_text = other.original.as_deref().map(RawValue::get);
        self.view == other.view
            && (own_text == other_text || self.to_json().ok() == other.to_json().ok())
    }
}

impl<V: fmt::Debug> fmt::Debug for Preserved<V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(out)
    }
}

impl<V: Default + PartialEq + Serialize + DeserializeOwned> Serialize for Preserved<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.to_json().map_err(serde::ser::Error::custom)?;
        json.serialize(serializer)
    }
}

impl<'de, V: DeserializeOwned> Deserialize<'de> for Preserved<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The test that compares views with the API's schema has no text to give.
        #[cfg(test)]
        if !deserializer.is_human_readable() {
            return V::deserialize(deserializer).map(Self::from);
        }
        let original = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self {
            view: serde_json::from_str(original.get()).map_err(serde::de::Error::custom)?,
            original: Some(original.into()),
            may_be_edited: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::{decode, encode};

    #[derive(Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    struct Spec {
        hostname: String,
        subdomain: String,
    }

    #[test]
    fn an_edited_part_keeps_what_its_view_does_not_name() {
        let text = r#"{"fieldsV1":{"b":1,"a":2},"future":null,"hostname":"a","odd":1e999}"#;
        let mut spec: Preserved<Spec> = decode(text.as_bytes()).unwrap();
        assert_eq!(encode(&spec).unwrap(), text.as_bytes());
        spec.hostname = "web".into();
        let edited = text.replace(r#""hostname":"a""#, r#""hostname":"web""#);
        assert_eq!(encode(&spec).unwrap(), edited.as_bytes());
    }

    #[test]
    fn an_absent_part_gains_only_what_is_set() {
        let mut spec = Preserved::<Spec>::default();
        spec.hostname.push_str("web");
        assert_eq!(encode(&spec).unwrap(), br#"{"hostname":"web"}"#);
    }
}
