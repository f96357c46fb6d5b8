//! A controller's requests. Each write names the version or the UID that it was decided on, so a
//! late one does no harm.

use std::rc::Rc;

use futures::StreamExt;
use http::Method;
use plimsoll_api::{Error, escape};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::store::{METADATA, METADATA_LIST};
use super::{
    Context, JOBS, Json, Key, Object, Outcome, REPLICATION_CONTROLLERS, Resource, verbatim,
};

const JSON: &str = "application/json";
const AT_ONCE: usize = 16;
/// The answer to the deletion of a collection lists all that was deleted, so that goes by pages
/// too.
const DELETED_AT_ONCE: usize = 100;
/// How the message ends with which a full etcd refuses a write.
const ETCD_IS_FULL: &str = "database space exceeded";

/// What becomes of a deleted object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next_page: String,
}

/// Takes this status for success.
pub fn ignore<T>(code: u16, result: Result<T, Error>) -> Outcome {
    result.map(drop).or_else(|error| {
        if error.code() == Some(code) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Runs some at a time, all to their end, and returns the first error.
pub async fn all<F: Future<Output = Outcome>>(requests: impl IntoIterator<Item = F>) -> Outcome {
    futures::stream::iter(requests)
        .buffer_unordered(AT_ONCE)
        .fold(Ok(()), async |first, next| first.and(next))
        .await
}

impl Context {
    /// For what the cache has no place for.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        Ok(verbatim::read(
            &self
                .identity
                .call(method, path, [JSON, JSON], encode(body)?)
                .await?,
        )?)
    }

    /// The objects that the API server has now. `T` names the few fields to keep, and the rest is
    /// skipped.
    pub async fn list<T: DeserializeOwned>(&self, collection: &str) -> Result<Vec<T>, Error> {
        self.list_as(JSON, collection).await
    }

    /// The same where `T` has nothing but `metadata`.
    pub async fn list_metadata<T: DeserializeOwned>(
        &self,
        collection: &str,
    ) -> Result<Vec<T>, Error> {
        self.list_as(METADATA_LIST, collection).await
    }

    async fn list_as<T: DeserializeOwned>(
        &self,
        accept: &'static str,
        collection: &str,
    ) -> Result<Vec<T>, Error> {
        let listing = Box::pin(
            self.identity
                .ask(accept, async |client| client.list::<T>(collection).await),
        )
        .await?;
        match listing.unreadable.first() {
            Some(object) => Err(Error::Malformed(format!(
                "{} can't be read: {}",
                object.name, object.reason
            ))),
            None => Ok(listing.items),
        }
    }

    /// `options` are DeleteOptions.
    pub async fn delete_collection(&self, collection: &str, options: &Value) -> Outcome {
        let mut next_page = String::new();
        loop {
            let path = format!(
                "{collection}?limit={DELETED_AT_ONCE}&continue={}",
                escape(&next_page)
            );
            let text = Box::pin(self.identity.call(
                Method::DELETE,
                &path,
                [JSON, METADATA_LIST],
                encode(options)?,
            ))
            .await?;
            next_page = serde_json::from_slice::<Page>(&text)?.metadata.next_page;
            if next_page.is_empty() {
                return Ok(());
            }
        }
    }

    /// The metadata that the API server has now.
    pub async fn live(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, Error> {
        // The name comes from a field that the API server doesn't check, and must not lead to
        // another path.
        let is_segment =
            |text: &str| !["", ".", ".."].contains(&text) && !text.contains(['/', '%']);
        if !is_segment(&key.name) || (resource.is_namespaced && !is_segment(&key.namespace)) {
            return Err(Error::Malformed(format!(
                "no {} can be named {:?}",
                resource.kind,
                key.to_string()
            )));
        }
        match self
            .identity
            .call(
                Method::GET,
                &resource.path(key),
                [JSON, METADATA],
                Vec::new(),
            )
            .await
        {
            // A 404 that doesn't name the object is about its kind, whose version may no longer be
            // served.
            Err(error)
                if error.code() == Some(404)
                    && error.to_string().contains(&format!("{:?}", key.name)) =>
            {
                Ok(None)
            }
            answer => Ok(Some(verbatim::read(&answer?)?["metadata"].take())),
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
        let answer = Box::pin(
            self.identity
                .call(method, path, [kind, JSON], encode(body)?),
        )
        .await;
        // Then the nodes' heartbeats are refused too. Any other refusal may be this one object's
        // fault.
        if answer.as_ref().is_err_and(|error| {
            error.code() == Some(500) && error.to_string().ends_with(ETCD_IS_FULL)
        }) {
            self.store.contact.note_outage(tokio::time::Instant::now());
        }
        let object = self.store.decode(resource, &answer?)?;
        self.store.written(&object);
        Ok(object)
    }

    pub async fn create(
        &self,
        resource: &Resource,
        namespace: &str,
        object: &Value,
    ) -> Result<Rc<Object>, Error> {
        let owner =
            plimsoll_model::Uid::new(object["metadata"]["ownerReferences"][0]["uid"].text());
        self.store.creating.borrow_mut().push(owner.clone());
        let created = self
            .write(
                Method::POST,
                resource,
                &resource.collection(namespace),
                JSON,
                object,
            )
            .await;
        let mut creating = self.store.creating.borrow_mut();
        creating
            .iter()
            .position(|uid| *uid == owner)
            .map(|index| creating.swap_remove(index));
        created
    }

    /// `edited` is the object's own JSON, whose version must still be the latest. `part` is empty
    /// or a subresource.
    pub async fn put(
        &self,
        object: &Object,
        part: &str,
        edited: &Value,
    ) -> Result<Rc<Object>, Error> {
        self.write(
            Method::PUT,
            &object.resource,
            &path(object, part),
            JSON,
            edited,
        )
        .await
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
    pub async fn patch(
        &self,
        object: &Object,
        part: &str,
        mut patch: Value,
    ) -> Result<Rc<Object>, Error> {
        patch["metadata"]["uid"] = json!(object.uid.as_str());
        patch["metadata"]["resourceVersion"] =
            json!((object.version > 0).then(|| object.version.to_string()));
        self.write(
            Method::PATCH,
            &object.resource,
            &path(object, part),
            "application/merge-patch+json",
            &patch,
        )
        .await
    }

    /// A strategic patch, for any version of the object but for no namesake. One that is gone needs
    /// none.
    pub async fn amend(&self, object: &Object, part: &str, mut patch: Value) -> Outcome {
        patch["metadata"]["uid"] = json!(object.uid.as_str());
        let kind = "application/strategic-merge-patch+json";
        ignore(
            404,
            self.write(
                Method::PATCH,
                &object.resource,
                &path(object, part),
                kind,
                &patch,
            )
            .await,
        )
    }

    /// Its dependents go after it, unless its own finalizers ask otherwise.
    pub async fn delete(&self, object: &Object) -> Outcome {
        // A policy would override those finalizers, but without one the API server orphans the pods
        // of these two kinds.
        let needs_policy = object.resource.is(JOBS) || object.resource.is(REPLICATION_CONTROLLERS);
        self.delete_with(
            object,
            json!({"propagationPolicy": needs_policy.then_some(Propagation::Background)}),
        )
        .await
    }

    /// Fails if the object has changed. Without a policy, the object's finalizers and its kind
    /// decide.
    pub async fn delete_unchanged(
        &self,
        object: &Object,
        propagation: impl Into<Option<Propagation>>,
    ) -> Outcome {
        let (version, propagation) = (
            (object.version > 0).then(|| object.version.to_string()),
            propagation.into(),
        );
        self.delete_with(
            object,
            json!({"propagationPolicy": propagation, "preconditions": {"resourceVersion": version}}),
        )
        .await
    }

    pub async fn delete_with(&self, object: &Object, mut options: Value) -> Outcome {
        options["preconditions"]["uid"] = json!(object.uid.as_str());
        let answer = Box::pin(self.identity.call(
            Method::DELETE,
            &path(object, ""),
            [JSON, JSON],
            encode(&options)?,
        ))
        .await;
        let left = match answer {
            Err(error) if error.code() == Some(404) => None,
            // What is gone at once comes back as a Status, or as it was.
            answer => self
                .store
                .decode(&object.resource, &answer?)
                .ok()
                .filter(|left| left.deleted.is_some()),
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

/// Null stands for no body.
fn encode(body: &Value) -> serde_json::Result<Vec<u8>> {
    if body.is_null() {
        Ok(Vec::new())
    } else {
        verbatim::write(body)
    }
}
