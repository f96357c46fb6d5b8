//! A controller's requests. Each write names the version or the UID that it was decided on, so a late one does no harm.

use std::rc::Rc;

use futures::StreamExt;
use http::Method;
use plimsoll_api::Error;
use serde_json::{Value, json};

use super::store::{METADATA, METADATA_LIST};
use super::{Context, Json, Key, Object, Outcome, Resource};

const JSON: &str = "application/json";
const AT_ONCE: usize = 16;

/// What becomes of a deleted object's dependents.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// Takes this status for success.
pub fn ignore<T>(code: u16, result: Result<T, Error>) -> Outcome {
    result.map(drop).or_else(|error| if error.code() == Some(code) { Ok(()) } else { Err(error) })
}

/// Runs some at a time, all to their end, and returns the first error.
pub async fn all<F: Future<Output = Outcome>>(requests: impl IntoIterator<Item = F>) -> Outcome {
    futures::stream::iter(requests).buffer_unordered(AT_ONCE).fold(Ok(()), async |first, next| first.and(next)).await
}

impl Context {
    /// For what the cache has no place for.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        let body = if body.is_null() { Vec::new() } else { encode(body) };
        Ok(serde_json::from_slice(&self.identity.call(method, path, [JSON, JSON], body).await?)?)
    }

    pub async fn list_metadata(&self, path: &str) -> Result<Value, Error> {
        Ok(serde_json::from_slice(&self.identity.call(Method::GET, path, [JSON, METADATA_LIST], Vec::new()).await?)?)
    }

    /// The metadata that the API server has now.
    pub async fn live(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, Error> {
        match self.identity.call(Method::GET, &resource.path(key), [JSON, METADATA], Vec::new()).await {
            // A 404 that doesn't name the object is about its kind, whose version may no longer be served.
            Err(error) if error.code() == Some(404) && error.to_string().contains(&format!("{:?}", key.name)) => {
                Ok(None)
            }
            answer => Ok(Some(serde_json::from_slice::<Value>(&answer?)?["metadata"].take())),
        }
    }

    async fn write(
        &self,
        method: Method,
        resource: &Resource,
        path: &str,
        kind: &'static str,
        body: &Value,
    ) -> Result<Rc<Object>, Error> {
        let answer = Box::pin(self.identity.call(method, path, [kind, JSON], encode(body))).await?;
        let object = self.store.decode(resource, &answer)?;
        self.store.written(&object);
        Ok(object)
    }

    pub async fn create(&self, resource: &Resource, namespace: &str, object: &Value) -> Result<Rc<Object>, Error> {
        let owner = plimsoll_model::Uid::new(object["metadata"]["ownerReferences"][0]["uid"].text());
        self.store.creating.borrow_mut().push(owner.clone());
        let created = self.write(Method::POST, resource, &resource.collection(namespace), JSON, object).await;
        let mut creating = self.store.creating.borrow_mut();
        creating.iter().position(|uid| *uid == owner).map(|index| creating.swap_remove(index));
        created
    }

    /// `edited` is the object's own JSON, whose version must still be the latest. `part` is empty or a subresource.
    pub async fn put(&self, object: &Object, part: &str, edited: &Value) -> Result<Rc<Object>, Error> {
        self.write(Method::PUT, &object.resource, &path(object, part), JSON, edited).await
    }

    /// Writes nothing if the status says this already.
    pub async fn put_status(&self, object: &Object, mut whole: Value, status: Value) -> Outcome {
        if whole["status"].says_the_same(&status) {
            return Ok(());
        }
        whole["status"] = status;
        ignore(404, self.put(object, "/status", &whole).await)
    }

    /// A merge patch that fails if the object has changed.
    pub async fn patch(&self, object: &Object, part: &str, mut patch: Value) -> Result<Rc<Object>, Error> {
        patch["metadata"]["uid"] = json!(object.uid.as_str());
        patch["metadata"]["resourceVersion"] = json!((object.version > 0).then(|| object.version.to_string()));
        self.write(Method::PATCH, &object.resource, &path(object, part), "application/merge-patch+json", &patch).await
    }

    /// A strategic patch, for any version of the object but for no namesake. One that is gone needs none.
    pub async fn amend(&self, object: &Object, part: &str, mut patch: Value) -> Outcome {
        patch["metadata"]["uid"] = json!(object.uid.as_str());
        let kind = "application/strategic-merge-patch+json";
        ignore(404, self.write(Method::PATCH, &object.resource, &path(object, part), kind, &patch).await)
    }

    pub async fn delete(&self, object: &Object) -> Outcome {
        self.delete_with(object, json!({"propagationPolicy": Propagation::Background})).await
    }

    /// Fails if the object has changed.
    pub async fn delete_unchanged(&self, object: &Object, propagation: Propagation) -> Outcome {
        let version = (object.version > 0).then(|| object.version.to_string());
        self.delete_with(
            object,
            json!({"propagationPolicy": propagation, "preconditions": {"resourceVersion": version}}),
        )
        .await
    }

    pub async fn delete_with(&self, object: &Object, mut options: Value) -> Outcome {
        options["preconditions"]["uid"] = json!(object.uid.as_str());
        let answer =
            Box::pin(self.identity.call(Method::DELETE, &path(object, ""), [JSON, JSON], encode(&options))).await;
        let left = match answer {
            Err(error) if error.code() == Some(404) => None,
            // What is gone at once comes back as a Status, or as it was.
            answer => self.store.decode(&object.resource, &answer?).ok().filter(|left| left.deleted.is_some()),
        };
        match left {
            Some(left) => self.store.written(&left),
            None => self.store.removed(object),
        }
        Ok(())
    }
}

fn path(object: &Object, part: &str) -> String {
    object.resource.path(&object.key) + part
}

/// Escaped as Go does it, because upstream compares the bytes of a stored revision with those that it would write.
fn encode(value: &Value) -> Vec<u8> {
    let text = serde_json::to_string(value).unwrap_or_default();
    match text.contains(['<', '>', '&']) {
        true => text.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026").into(),
        false => text.into(),
    }
}
