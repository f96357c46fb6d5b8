//! A controller's requests to the API server.
//!
//! Each write names the UID or the resource version that it was decided on, so a late one does no
//! harm. Its answer goes into the cache at once.

use std::rc::Rc;

use futures::StreamExt;
use http::Method;
use plimsoll_api::escape;
use plimsoll_model::Uid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Context;
use super::patch::{Body, MERGE_PATCH, Patch, Preconditions};
use crate::cache::resource::{JOBS, REPLICATION_CONTROLLERS};
use crate::cache::{Key, METADATA_LIST, METADATA_ONLY, Object, Resource, Update};
use crate::error::{Error, Result, ignore_not_found};
use crate::json;
use crate::views::{Kind, LiveMetadata, PartialObject, view};

const JSON: &str = "application/json";
/// How many requests [`concurrently`] has under way.
const CONCURRENT_REQUESTS: usize = 16;
/// The answer to the deletion of a collection lists all that was deleted, so it goes by pages too.
const DELETIONS_PER_PAGE: usize = 100;

/// What becomes of a deleted object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteOptions {
    /// With `None`, the object's finalizers and its kind decide.
    pub propagation_policy: Option<Propagation>,
    /// With `None`, the object's own period holds.
    pub grace_period_seconds: Option<i64>,
}

impl From<Option<Propagation>> for DeleteOptions {
    fn from(propagation_policy: Option<Propagation>) -> Self {
        Self {
            propagation_policy,
            grace_period_seconds: None,
        }
    }
}

#[derive(Serialize)]
struct DeleteBody {
    #[serde(flatten)]
    options: DeleteOptions,
    preconditions: Preconditions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ApplyBody<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    metadata: ApplyMetadata<'a>,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
struct ApplyMetadata<'a> {
    name: &'a str,
    #[serde(flatten)]
    preconditions: Preconditions,
}

view! {
    struct Page {
        metadata: ListMeta,
    }

    struct ListMeta {
        r#continue: String,
    }
}

/// Runs some requests at a time, all to their end, and returns the first error.
pub async fn concurrently(
    requests: impl IntoIterator<Item = impl Future<Output = Result>>,
) -> Result {
    futures::stream::iter(requests)
        .buffer_unordered(CONCURRENT_REQUESTS)
        .fold(Ok(()), async |first, next| first.and(next))
        .await
}

/// Reads that bypass the cache, and requests about what the cache has no place for.
impl Context {
    async fn send(
        &self,
        method: Method,
        path: &str,
        media_type: &'static str,
        accept: &'static str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let request = self.client.send(accept, async |client| {
            client.call(method, path, media_type, body).await
        });
        Ok(Box::pin(request).await?.into())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let answer = self.send(Method::GET, path, JSON, JSON, Vec::new()).await?;
        Ok(json::decode(&answer)?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let answer = self.send(Method::POST, path, JSON, JSON, json::encode(body)?);
        Ok(json::decode(&answer.await?)?)
    }

    /// `body` replaces what is there, so it should be a [`json::Preserved`] view of that.
    pub async fn put(&self, path: &str, body: &impl Serialize) -> Result {
        self.send(Method::PUT, path, JSON, JSON, json::encode(body)?)
            .await?;
        Ok(())
    }

    /// The objects that the API server has now. `T` names the few fields to keep.
    pub async fn list_live<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<T>> {
        self.list_as(JSON, resource, namespace).await
    }

    /// The metadata of the objects that the API server has now.
    pub async fn list_live_metadata(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<LiveMetadata>> {
        let objects: Vec<PartialObject> = self.list_as(METADATA_LIST, resource, namespace).await?;
        Ok(objects.into_iter().map(|object| object.metadata).collect())
    }

    async fn list_as<T: DeserializeOwned>(
        &self,
        accept: &'static str,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Vec<T>> {
        let path = resource.collection(namespace);
        let request = self
            .client
            .send(accept, async |client| client.list::<T>(&path).await);
        let listing = Box::pin(request).await?;
        match listing.unreadable.into_iter().next() {
            Some(object) => Err(Error::Unreadable {
                kind: resource.kind.to_string(),
                name: object.name,
                why: object.reason,
            }),
            None => Ok(listing.items),
        }
    }

    /// The metadata that the API server has now, or `None` if it says that the object is absent.
    pub async fn live_metadata(
        &self,
        resource: &Resource,
        key: &Key,
    ) -> Result<Option<LiveMetadata>> {
        // The name comes from a field that the API server doesn't check. It must not lead to
        // another path.
        let is_segment =
            |text: &str| !["", ".", ".."].contains(&text) && !text.contains(['/', '%']);
        if !is_segment(&key.name) || (resource.is_namespaced && !is_segment(&key.namespace)) {
            return Err(Error::InvalidName {
                kind: resource.kind.to_string(),
                name: key.to_string(),
            });
        }
        let path = resource.path(key);
        match self
            .send(Method::GET, &path, JSON, METADATA_ONLY, Vec::new())
            .await
        {
            // A 404 that doesn't name the object is about its kind, whose version may no longer be
            // served.
            Err(Error::Api(error))
                if error.is_not_found() && error.object_name() == Some(&key.name) =>
            {
                Ok(None)
            }
            answer => Ok(Some(json::decode::<PartialObject>(&answer?)?.metadata)),
        }
    }

    /// Whether the API server has an object with this key and this UID.
    pub async fn exists_live(&self, resource: &Resource, key: &Key, uid: &str) -> Result<bool> {
        let live = self.live_metadata(resource, key).await?;
        Ok(live.is_some_and(|live| live.uid == uid))
    }
}

/// Writes. Each returns the object as the API server has stored it, if anything.
impl Context {
    async fn write(
        &self,
        method: Method,
        resource: &Resource,
        path: &str,
        media_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Rc<Object>> {
        let answer = self.send(method, path, media_type, JSON, body).await;
        // A full etcd refuses the nodes' heartbeats too. Any other refusal may be this one
        // object's fault.
        if matches!(&answer, Err(Error::Api(error)) if error.is_etcd_full()) {
            self.cache.connectivity.record_outage(Instant::now());
        }
        let object = self.cache.decode(resource, &answer?)?;
        self.cache.record_write(&object);
        Ok(object)
    }

    /// Creates an object that has no owner.
    pub async fn create(
        &self,
        resource: &Resource,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<Rc<Object>> {
        let path = resource.collection(namespace);
        self.write(Method::POST, resource, &path, JSON, json::encode(object)?)
            .await
    }

    /// Creates an object in its owner's namespace. `object` must have the owner reference already.
    ///
    /// Until the answer has come, the garbage collector doesn't finish the owner's deletion.
    pub async fn create_dependent(
        &self,
        owner: &Object,
        resource: &Resource,
        object: &impl Serialize,
    ) -> Result<Rc<Object>> {
        let owners = &self.manager.owners_creating;
        owners.borrow_mut().push(owner.uid.clone());
        let created = self.create(resource, owner.namespace(), object).await;
        let mut owners = owners.borrow_mut();
        if let Some(index) = owners.iter().position(|uid| *uid == owner.uid) {
            owners.swap_remove(index);
        }
        created
    }

    /// Whether any controller is creating a dependent of this owner at this moment.
    pub fn is_creating_dependent_of(&self, owner: &Uid) -> bool {
        self.manager.owners_creating.borrow().contains(owner)
    }

    /// Writes an edit of an object. It fails if the object has changed.
    pub async fn update<V: Kind>(&self, update: &Update<V>) -> Result<Rc<Object>> {
        self.update_subresource(update, "").await
    }

    /// Writes an edit of an object's status, if there is one. An object that is gone needs none.
    pub async fn update_status<V: Kind>(&self, update: Option<Update<V>>) -> Result {
        match update {
            Some(update) => ignore_not_found(self.update_subresource(&update, "/status").await),
            None => Ok(()),
        }
    }

    /// `subresource` follows the object's path, as `/finalize` does.
    pub async fn update_subresource<V: Kind>(
        &self,
        update: &Update<V>,
        subresource: &str,
    ) -> Result<Rc<Object>> {
        let object = &update.current.object;
        let path = path_of(object, subresource);
        self.write(
            Method::PUT,
            &object.resource,
            &path,
            JSON,
            update.to_json()?,
        )
        .await
    }

    /// Like [`Self::update_subresource`], but sends only the changes. It is for Nodes, which the
    /// cache doesn't keep whole, and for controllers whose roles allow only patches.
    pub async fn update_by_patch<V: Kind>(&self, update: &Update<V>, subresource: &str) -> Result {
        let object = &update.current.object;
        let path = path_of(object, subresource);
        let patch = update.to_merge_patch(&Body::from(Preconditions::unchanged(object)))?;
        self.write(Method::PATCH, &object.resource, &path, MERGE_PATCH, patch)
            .await?;
        Ok(())
    }

    /// Sets `fields` by server-side apply, and takes them over for `manager`. It fails if the object
    /// has changed.
    pub async fn apply(&self, object: &Object, manager: &str, fields: &impl Serialize) -> Result {
        let resource = &object.resource;
        let body = json::encode(&ApplyBody {
            api_version: &resource.api_version,
            kind: &resource.kind,
            metadata: ApplyMetadata {
                name: object.name(),
                preconditions: Preconditions::unchanged(object),
            },
            fields,
        })?;
        let path = path_of(object, &format!("?fieldManager={manager}&force=true"));
        self.write(
            Method::PATCH,
            resource,
            &path,
            "application/apply-patch+yaml",
            body,
        )
        .await?;
        Ok(())
    }

    /// Patches the object with this UID, whatever its resource version. An object that is gone
    /// needs no patch.
    pub async fn patch(&self, object: &Object, patch: &Patch) -> Result {
        self.patch_if(object, patch, Preconditions::same_uid(object))
            .await
    }

    /// Like [`Self::patch`], but fails if the object has changed.
    pub async fn patch_unchanged(&self, object: &Object, patch: &Patch) -> Result {
        self.patch_if(object, patch, Preconditions::unchanged(object))
            .await
    }

    async fn patch_if(&self, object: &Object, patch: &Patch, holds: Preconditions) -> Result {
        let path = path_of(object, patch.subresource());
        let body = json::encode(&patch.body(holds))?;
        let written = self.write(
            Method::PATCH,
            &object.resource,
            &path,
            patch.media_type(),
            body,
        );
        ignore_not_found(written.await)
    }
}

/// Deletions. An object that is gone already counts as deleted.
impl Context {
    /// Deletes the object with this UID. Its dependents go after it, unless its own finalizers ask
    /// otherwise.
    pub async fn delete(&self, object: &Object) -> Result {
        // A policy would override those finalizers. But without one, the API server orphans the
        // pods of these two kinds.
        let needs_policy = object.resource.is(JOBS) || object.resource.is(REPLICATION_CONTROLLERS);
        let policy = needs_policy.then_some(Propagation::Background);
        self.delete_with(object, policy.into()).await
    }

    /// Deletes the object with this UID, with exactly these options.
    pub async fn delete_with(&self, object: &Object, options: DeleteOptions) -> Result {
        self.delete_if(object, options, Preconditions::same_uid(object))
            .await
    }

    /// Deletes the object, or fails if it has changed.
    pub async fn delete_unchanged(&self, object: &Object, policy: Option<Propagation>) -> Result {
        self.delete_if(object, policy.into(), Preconditions::unchanged(object))
            .await
    }

    async fn delete_if(
        &self,
        object: &Object,
        options: DeleteOptions,
        preconditions: Preconditions,
    ) -> Result {
        let body = json::encode(&DeleteBody {
            options,
            preconditions,
        })?;
        let path = path_of(object, "");
        let answer = match self.send(Method::DELETE, &path, JSON, JSON, body).await {
            Err(error) if error.code() == Some(404) => None,
            answer => self.cache.decode(&object.resource, &answer?).ok(),
        };
        // An object that goes at once comes back as a Status, or as it was before.
        match answer.filter(|answer| answer.is_being_deleted()) {
            Some(terminating) => self.cache.record_write(&terminating),
            None => self.cache.record_deletion(object),
        }
        Ok(())
    }

    /// Deletes an object that was listed past the cache, unless another has taken its name.
    pub async fn delete_live(&self, resource: &Resource, object: &LiveMetadata) -> Result {
        let path = resource.path(&Key::new(&object.namespace, &object.name));
        let body = json::encode(&DeleteBody {
            options: DeleteOptions::default(),
            preconditions: Preconditions::uid(&object.uid),
        })?;
        ignore_not_found(self.send(Method::DELETE, &path, JSON, JSON, body).await)
    }

    /// Deletes whichever object has this key, and leaves the cache to its watch.
    pub async fn delete_by_key(
        &self,
        resource: &Resource,
        key: &Key,
        options: DeleteOptions,
    ) -> Result {
        let path = resource.path(key);
        let body = json::encode(&options)?;
        ignore_not_found(self.send(Method::DELETE, &path, JSON, JSON, body).await)
    }

    /// Deletes all objects of a kind in a namespace.
    pub async fn delete_collection(
        &self,
        resource: &Resource,
        namespace: &str,
        options: DeleteOptions,
    ) -> Result {
        let collection = resource.collection(namespace);
        let mut token = String::new();
        loop {
            let query = format!("limit={DELETIONS_PER_PAGE}&continue={}", escape(&token));
            let path = format!("{collection}?{query}");
            let body = json::encode(&options)?;
            let page = self
                .send(Method::DELETE, &path, JSON, METADATA_LIST, body)
                .await?;
            token = serde_json::from_slice::<Page>(&page)?.metadata.r#continue;
            if token.is_empty() {
                return Ok(());
            }
        }
    }
}

fn path_of(object: &Object, subresource: &str) -> String {
    object.resource.path(&object.key) + subresource
}
