//! Creates and deletes single objects of any kind.

use plimsoll_api::{Client, Error, escape};
use serde::Deserialize;
use serde_json::{Value, json};

/// The label on a workload's pods that gives the number of the object that led to them.
pub const OBJECT_LABEL: &str = "plimsoll.io/load-object";

/// Any object, read only for its metadata.
#[derive(Deserialize)]
pub struct PartialObject {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub uid: String,
    #[serde(default)]
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(rename = "plimsoll.io/load-object")]
    object: Option<String>,
}

impl Metadata {
    /// The value of [`OBJECT_LABEL`].
    pub fn object_number(&self) -> Option<usize> {
        self.labels.object.as_ref()?.parse().ok()
    }
}

/// Refers to one object. The UID tells it from a later object of the same name.
#[derive(Clone)]
pub struct ObjectRef {
    pub path: String,
    uid: String,
}

impl ObjectRef {
    pub fn of(collection: &str, PartialObject { metadata }: PartialObject) -> Self {
        Self {
            path: format!("{collection}/{}", escape(&metadata.name)),
            uid: metadata.uid,
        }
    }

    /// Fails if the name is taken, or if the object has a field that its kind lacks.
    pub async fn create(client: &Client, collection: &str, body: &Value) -> Result<Self, Error> {
        let path = format!("{collection}?fieldValidation=Strict");
        Ok(Self::of(collection, client.post(&path, body).await?))
    }

    /// Succeeds also if the object is gone, or if another has taken its name.
    pub async fn delete(&self, client: &Client) -> Result<(), Error> {
        let options =
            json!({"preconditions": {"uid": self.uid}, "propagationPolicy": "Background"});
        match client.delete(&self.path, &options).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            other => other,
        }
    }
}
