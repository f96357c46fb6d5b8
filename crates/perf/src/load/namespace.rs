//! The namespace that holds a run's pods, so that it can delete those and no others.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use plimsoll_api::{Client, Event};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{RUN_LABEL, short_id};

const SERVICE_ACCOUNT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Namespace {
    client: Client,
    name: String,
    uid: Value,
}

impl Namespace {
    /// Fails if the name is taken.
    pub async fn create(client: &Client, run: &str) -> Result<Self> {
        let name = format!("plimsoll-load-{}", short_id(run));
        let metadata = json!({"name": name, "labels": {RUN_LABEL: run}});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let made = client.post::<Value>("/api/v1/namespaces", &body).await;
        let made = made.with_context(|| format!("can't create the namespace {name}"))?;
        Ok(Self { client: client.clone(), name, uid: made["metadata"]["uid"].clone() })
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
        let path = format!("/api/v1/namespaces/{}/serviceaccounts?fieldSelector=metadata.name%3Ddefault", self.name);
        if timeout(SERVICE_ACCOUNT_TIMEOUT, self.count_until(&path, |count| count > 0)).await.is_err() {
            bail!("the namespace {} got no default service account: is the controller manager running?", self.name);
        }
        Ok(())
    }

    /// Deletes its pods, and waits until their nodes have let go of them.
    pub async fn empty(&self) -> Result<()> {
        self.client.delete(&self.pods(), &json!({})).await.context("can't delete the pods")?;
        self.count_until(&self.pods(), |count| count == 0).await;
        Ok(())
    }

    /// From here on it takes no new pod, and the cluster removes it whether or not we stay.
    pub async fn delete(&self) -> Result<()> {
        let options = json!({"preconditions": {"uid": self.uid}});
        match self.client.delete(&format!("/api/v1/namespaces/{}", self.name), &options).await {
            Err(error) if error.code() != Some(404) => {
                bail!("can't clean up ({error}): run `kubectl delete namespace {}`", self.name)
            }
            _ => Ok(()),
        }
    }

    /// Returns once the number of objects at `path` is `enough`.
    async fn count_until(&self, path: &str, enough: impl Fn(usize) -> bool) {
        #[derive(serde::Deserialize)]
        struct Object {
            metadata: super::tracker::Metadata,
        }
        let mut watch = self.client.watch::<Object>(path);
        let mut names = std::collections::HashSet::new();
        loop {
            match watch.next().await {
                Event::Listed(objects) => names = objects.into_iter().map(|object| object.metadata.name).collect(),
                Event::Changed(object) => _ = names.insert(object.metadata.name),
                Event::Deleted(object) => _ = names.remove(&object.metadata.name),
            }
            if enough(names.len()) {
                return;
            }
        }
    }
}
