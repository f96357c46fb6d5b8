//! The namespace that holds a run's pods, so that it can delete those and no others.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use plimsoll_api::{Client, WatchEvent};
use serde_json::json;
use tokio::time::timeout;

use super::{RUN_LABEL, made::Handle, short_id, watching};

pub const NAMESPACES: &str = "/api/v1/namespaces";
const SERVICE_ACCOUNT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Namespace {
    client: Client,
    name: String,
    handle: Handle,
}

/// The name of a run's namespace, or the start of it if there are several.
pub fn name(run: &str) -> String {
    format!("plimsoll-load-{}", short_id(run))
}

impl Namespace {
    pub async fn create(client: &Client, run: &str) -> Result<Self> {
        Self::named(client, name(run), run).await
    }

    /// Fails if the name is taken.
    pub async fn named(client: &Client, name: String, run: &str) -> Result<Self> {
        let metadata = json!({"name": name, "labels": {RUN_LABEL: run}});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let handle = Handle::create(client, NAMESPACES, &body).await;
        let handle = handle.with_context(|| format!("can't create the namespace {name}"))?;
        Ok(Self {
            client: client.clone(),
            name,
            handle,
        })
    }

    /// Once that is deleted it takes no new pod, and the cluster removes it whether or not we stay.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The path of its pods.
    pub fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.name)
    }

    /// The API server refuses pods until a controller has made the default service account.
    pub async fn accepts_pods(&self) -> Result<()> {
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts?fieldSelector=metadata.name%3Ddefault",
            self.name
        );
        let Ok(found) = timeout(
            SERVICE_ACCOUNT_TIMEOUT,
            self.count_until(&path, |count| count > 0),
        )
        .await
        else {
            bail!(
                "the namespace {} got no default service account: is the controller manager \
                 running?",
                self.name
            );
        };
        found.context("can't watch service accounts")
    }

    /// Deletes its pods, and waits until their nodes have let go of them.
    pub async fn empty(&self) -> Result<()> {
        self.client
            .delete(&self.pods(), &json!({}))
            .await
            .context("can't delete the pods")?;
        self.count_until(&self.pods(), |count| count == 0)
            .await
            .context("can't watch pods")
    }

    /// Waits until the cluster has removed it.
    pub async fn gone(&self) -> Result<()> {
        let path = format!(
            "/api/v1/namespaces?fieldSelector=metadata.name%3D{}",
            self.name
        );
        self.count_until(&path, |count| count == 0)
            .await
            .context("can't watch namespaces")
    }

    /// Returns once the number of objects at `path` is `enough`.
    async fn count_until(&self, path: &str, enough: impl Fn(usize) -> bool) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Object {
            metadata: super::tracker::Metadata,
        }
        let mut watch = self.client.watch::<Object>(path);
        let mut names = std::collections::HashSet::new();
        loop {
            match watching::next(&mut watch).await? {
                WatchEvent::Listed(objects) => {
                    names = objects
                        .into_iter()
                        .map(|object| object.metadata.name)
                        .collect()
                }
                WatchEvent::Changed(object) => _ = names.insert(object.metadata.name),
                WatchEvent::Deleted(object) => _ = names.remove(&object.metadata.name),
            }
            if enough(names.len()) {
                return Ok(());
            }
        }
    }
}
