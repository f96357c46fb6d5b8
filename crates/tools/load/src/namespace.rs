//! A namespace that a run creates for its pods, so that it can delete those and no others.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use plimsoll_api::{Client, WatchEvent};
use serde_json::json;
use tokio::time::timeout;

use crate::object::{ObjectRef, PartialObject};
use crate::run_id::{RUN_LABEL, short_id};
use crate::watch::next_event;

pub(crate) const NAMESPACES: &str = "/api/v1/namespaces";
const SERVICE_ACCOUNT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Namespace {
    client: Client,
    name: String,
    object_ref: ObjectRef,
}

/// The name of a run's namespace, or the prefix of their names if it has several.
pub fn name(run: &str) -> String {
    format!("plimsoll-load-{}", short_id(run))
}

impl Namespace {
    /// Creates the run's only namespace.
    pub async fn create(client: &Client, run: &str) -> Result<Self> {
        Self::named(client, name(run), run).await
    }

    /// Creates one of the run's namespaces. It fails if the name is taken.
    pub async fn named(client: &Client, name: String, run: &str) -> Result<Self> {
        let metadata = json!({"name": name, "labels": {RUN_LABEL: run}});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let object_ref = ObjectRef::create(client, NAMESPACES, &body).await;
        let object_ref =
            object_ref.with_context(|| format!("can't create the namespace {name}"))?;
        Ok(Self {
            client: client.clone(),
            name,
            object_ref,
        })
    }

    /// The Namespace object. Once that is deleted, the cluster removes the rest without our help.
    pub(crate) fn object_ref(&self) -> ObjectRef {
        self.object_ref.clone()
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The API path of its pods.
    pub fn pods_path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.name)
    }

    /// Waits for the default service account. The API server refuses pods until that exists.
    pub async fn wait_for_service_account(&self) -> Result<()> {
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts?fieldSelector=metadata.name%3Ddefault",
            self.name
        );
        let exists = self.wait_for_count(&path, |count| count > 0);
        let Ok(found) = timeout(SERVICE_ACCOUNT_TIMEOUT, exists).await else {
            bail!(
                "the namespace {} got no default service account: is the controller manager \
                 running?",
                self.name
            );
        };
        found.context("can't watch service accounts")
    }

    /// Deletes its pods, and waits until they are gone.
    pub async fn delete_pods(&self) -> Result<()> {
        self.client
            .delete(&self.pods_path(), &json!({}))
            .await
            .context("can't delete the pods")?;
        self.wait_for_count(&self.pods_path(), |count| count == 0)
            .await
            .context("can't watch pods")
    }

    /// Waits until the cluster has removed it.
    pub async fn wait_until_gone(&self) -> Result<()> {
        let path = format!(
            "/api/v1/namespaces?fieldSelector=metadata.name%3D{}",
            self.name
        );
        self.wait_for_count(&path, |count| count == 0)
            .await
            .context("can't watch namespaces")
    }

    /// Watches the collection at `path` until `is_done` accepts its number of objects.
    async fn wait_for_count(&self, path: &str, is_done: impl Fn(usize) -> bool) -> Result<()> {
        let mut watch = self.client.watch::<PartialObject>(path);
        let mut names = HashSet::new();
        loop {
            match next_event(&mut watch).await? {
                WatchEvent::Listed(objects) => {
                    names = objects
                        .into_iter()
                        .map(|object| object.metadata.name)
                        .collect()
                }
                WatchEvent::Changed(object) => _ = names.insert(object.metadata.name),
                WatchEvent::Deleted(object) => _ = names.remove(&object.metadata.name),
            }
            if is_done(names.len()) {
                return Ok(());
            }
        }
    }
}
