//! A pod template with all its fields, for hashing it, comparing it and storing it in a revision.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Opaque, Preserved, template_equivalence};

/// The whole JSON of a pod template.
///
/// It displays with sorted keys. The names of ReplicaSets and ControllerRevisions are hashes of
/// that text, so it must stay the same from release to release.
#[derive(Clone, Debug, Default)]
pub struct TemplateJson(Value);

impl TemplateJson {
    pub fn new<V>(template: &Preserved<V>) -> serde_json::Result<Self>
    where
        V: Default + PartialEq + Serialize + DeserializeOwned,
    {
        template.to_json().map(Self)
    }

    /// The template in a ControllerRevision's `data`. That can be any JSON at all, and what lacks
    /// the shape of a template reads as an empty one.
    pub fn from_revision_data(data: &Preserved<Opaque>) -> Self {
        let mut data = data.to_json().unwrap_or_default();
        let found = data.pointer_mut("/spec/template");
        let mut template = found.map(Value::take).unwrap_or_default();
        let labels = &template["metadata"]["labels"];
        let has_shape = template["spec"].is_object()
            && template["metadata"].is_object()
            && (labels.is_object() || labels.is_null());
        if !has_shape {
            return Self(json!({}));
        }
        remove(&mut template, "$patch");
        Self(template).without_creation_timestamp()
    }

    /// A ControllerRevision's `data`: the patch with which `kubectl rollout undo` restores this
    /// template.
    pub fn to_revision_data(&self) -> serde_json::Result<Preserved<Opaque>> {
        let mut template = self.0.clone();
        template["$patch"] = json!("replace");
        serde_json::from_str(&json!({"spec": {"template": template}}).to_string())
    }

    /// Kubernetes wrote this field as null before 1.34, and has left it out since.
    pub fn without_creation_timestamp(mut self) -> Self {
        remove(&mut self.0["metadata"], "creationTimestamp");
        self
    }

    /// A template that has no labels gains `"labels": null`, which counts in its hash.
    pub fn without_label(mut self, key: &str) -> Self {
        remove(&mut self.0["metadata"]["labels"], key);
        self
    }

    /// Whether both templates make the same pods, however they are spelled.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        template_equivalence::are_equivalent(&self.0, &other.0)
    }

    /// Reads the template through a view.
    pub fn view<V: DeserializeOwned>(&self) -> serde_json::Result<V> {
        serde_json::from_str(&self.0.to_string())
    }
}

impl fmt::Display for TemplateJson {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_revision(template: &Value) -> TemplateJson {
        let data = json!({"spec": {"template": template}});
        TemplateJson::from_revision_data(&serde_json::from_str(&data.to_string()).unwrap())
    }

    #[test]
    fn a_revision_that_1_33_wrote_is_recognised() {
        let spec = |metadata| {
            let volume = json!({"ephemeral": {"volumeClaimTemplate": {"metadata": metadata}}});
            json!({"volumes": [volume]})
        };
        let undated = json!({"creationTimestamp": null});
        let old = json!({"$patch": "replace", "metadata": undated, "spec": spec(undated.clone())});
        let new = TemplateJson(json!({"metadata": {}, "spec": spec(json!({}))}));
        assert!(in_revision(&old).is_equivalent(&new));
    }

    #[test]
    fn revision_data_of_any_shape_is_read() {
        for odd in [
            json!(7),
            json!([]),
            json!({"metadata": "", "spec": {}}),
            json!({"metadata": {"labels": 1}, "spec": {}}),
        ] {
            assert_eq!(in_revision(&odd).to_string(), "{}");
        }
    }
}
