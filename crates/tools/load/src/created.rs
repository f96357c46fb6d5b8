//! Records the namespaces and cluster-scoped objects that a run creates, so that the clean-up
//! deletes all of them and nothing else. Namespaced objects go with their namespace.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, escape};
use plimsoll_base::lock;
use serde_json::Value;
use tokio::sync::RwLock;

use crate::console::say;
use crate::limits::REQUESTS_IN_FLIGHT;
use crate::namespace::{NAMESPACES, Namespace};
use crate::object::{ObjectRef, PartialObject};
use crate::run_id;
use crate::signals::{Finish, Signals, with_grace};

/// What one run has created. Clones share the record.
#[derive(Clone)]
pub struct CreatedObjects {
    pub client: Client,
    /// The run's UUID.
    pub run: String,
    namespaces: Arc<Mutex<Vec<Namespace>>>,
    objects: Arc<Mutex<Vec<ObjectRef>>>,
    /// The collections in which a create failed, but may have been stored all the same.
    uncertain: Arc<Mutex<BTreeSet<String>>>,
    /// Each create in flight holds this for reading, so that the clean-up can wait for them all.
    creating: Arc<RwLock<()>>,
}

impl CreatedObjects {
    pub fn new(client: &Client, run: &str) -> Self {
        Self {
            client: client.clone(),
            run: run.into(),
            namespaces: Arc::default(),
            objects: Arc::default(),
            uncertain: Arc::default(),
            creating: Arc::default(),
        }
    }

    /// Creates a namespace, and waits until it accepts pods.
    pub async fn create_namespace(&self, name: String) -> Result<Namespace> {
        let this = self.clone();
        let create = async move {
            let namespace = Namespace::named(&this.client, name, &this.run).await?;
            lock(&this.namespaces).push(namespace.clone());
            Ok(namespace)
        };
        let namespace = self.run_to_completion(NAMESPACES.into(), create).await?;
        namespace.wait_for_service_account().await?;
        Ok(namespace)
    }

    /// Creates an object of a kind that has no namespace.
    pub async fn create_cluster_scoped(&self, collection: &str, body: Value) -> Result<ObjectRef> {
        let this = self.clone();
        let path = collection.to_owned();
        let create = async move {
            let object = ObjectRef::create(&this.client, &path, &body).await?;
            lock(&this.objects).push(object.clone());
            Ok(object)
        };
        self.run_to_completion(collection.into(), create).await
    }

    /// Runs a create in a task of its own. If Ctrl-C cancelled it, the object could still appear
    /// without our knowing.
    async fn run_to_completion<T: Send + 'static>(
        &self,
        collection: String,
        create: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let guard = self.creating.clone().read_owned().await;
        let uncertain = self.uncertain.clone();
        let task = tokio::spawn(async move {
            let _guard = guard;
            let result = create.await;
            if result.as_ref().is_err_and(may_have_been_stored) {
                lock(&uncertain).insert(collection);
            }
            result
        });
        task.await?
    }

    /// Deletes everything, and waits for the pods to go, so that the next run finds the cluster as
    /// this one did. A signal or the timeout ends the wait.
    pub async fn clean_up(
        &self,
        wait_for_namespaces: bool,
        timeout: Duration,
        signals: &mut Signals,
    ) -> Result<()> {
        const STILL_GOING: &str = "Some of it is still going. The cluster finishes that by itself.";
        let mut stop = pin!(async {
            signals.interruptible(tokio::time::sleep(timeout)).await;
        });
        let namespaces = match with_grace(self.delete_all(), &mut stop).await {
            Finish::InTime(deleted) => deleted?,
            Finish::DuringGrace(deleted) => return deleted.map(|_| say(STILL_GOING)),
            Finish::Abandoned => {
                bail!(
                    "gave up the clean-up: what is left is labelled {}",
                    self.selector()
                )
            }
        };
        tokio::select! {
            result = wait_until_gone(&namespaces, wait_for_namespaces) => {
                if let Err(error) = result {
                    say(&format!("Not waiting for it to go, which it does by itself: {error:#}"));
                }
            }
            () = stop => say(STILL_GOING),
        }
        Ok(())
    }

    fn selector(&self) -> String {
        run_id::selector(&self.run)
    }

    /// Sends all the deletes, and returns the namespaces, which take a while to go.
    async fn delete_all(&self) -> Result<Vec<Namespace>> {
        let _no_more_creates = self.creating.write().await;
        let namespaces = lock(&self.namespaces).clone();
        let objects = lock(&self.objects).clone();
        match &namespaces[..] {
            [] => {}
            [only] => say(&format!("Deleting the namespace {}", only.name())),
            all => say(&format!("Deleting {} namespaces", all.len())),
        }
        let known = namespaces.iter().map(Namespace::object_ref).chain(objects);
        let known_result = self.delete(known).await;
        let uncertain_result = async { self.delete(self.find_uncertain().await?).await }.await;
        known_result.and(uncertain_result)?;
        Ok(namespaces)
    }

    /// Lists what has this run's label in the collections where a create's outcome is unknown.
    async fn find_uncertain(&self) -> Result<Vec<ObjectRef>> {
        let collections = lock(&self.uncertain).clone();
        let selector = self.selector();
        let mut found = Vec::new();
        for collection in collections {
            let path = format!("{collection}?labelSelector={}", escape(&selector));
            let list = self
                .client
                .list::<PartialObject>(&path)
                .await
                .with_context(|| {
                    format!("can't tell if {collection} has more, labelled {selector}")
                })?;
            for object in list.items {
                found.push(ObjectRef::of(&collection, object));
            }
        }
        Ok(found)
    }

    /// Tries to delete every object, even if some fail.
    async fn delete(&self, objects: impl IntoIterator<Item = ObjectRef>) -> Result<()> {
        let delete = async |object: ObjectRef| {
            let error = object.delete(&self.client).await.err()?;
            Some(format!("{}: {error}", object.path))
        };
        let deletes = stream::iter(objects)
            .map(delete)
            .buffer_unordered(REQUESTS_IN_FLIGHT);
        let failures: Vec<_> = deletes.filter_map(std::future::ready).collect().await;
        if let Some(first) = failures.first() {
            let count = failures.len();
            bail!(
                "can't clean up {count} objects, labelled {} ({first})",
                self.selector()
            );
        }
        Ok(())
    }
}

/// Only a client error, other than a timeout, proves that a create stored nothing.
fn may_have_been_stored(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(plimsoll_api::Error::code);
    !matches!(code, Some(400..=407 | 409..=499))
}

async fn wait_until_gone(namespaces: &[Namespace], wait_for_namespaces: bool) -> Result<()> {
    let all = || stream::iter(namespaces).map(Ok);
    all()
        .try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::delete_pods)
        .await?;
    if wait_for_namespaces {
        all()
            .try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::wait_until_gone)
            .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_server;

    #[tokio::test]
    async fn a_create_without_a_clear_answer_is_looked_up_and_deleted() {
        let found = [
            "GET /api/v1/namespaces?labelSelector=plimsoll.io%2Fload%3Drun&limit=50&continue=",
            "DELETE /api/v1/namespaces/stored",
        ];
        for (code, expected) in [(504, &found[..]), (409, &[])] {
            let answer = move |request: &str| {
                if request.starts_with("POST") {
                    return (code, json!({}));
                }
                let stored = json!({"metadata": {"name": "stored", "uid": "u"}});
                (200, json!({"items": [stored]}))
            };
            let (client, requests) = test_server::start(answer).await;
            let created = CreatedObjects::new(&client, "run");
            assert!(created.create_namespace("stored".into()).await.is_err());
            created.delete_all().await.unwrap();
            assert_eq!(&lock(&requests)[1..], expected);
        }
    }

    #[tokio::test]
    async fn a_missing_permission_is_reported_and_not_waited_out() {
        let answer = |request: &str| {
            if request.starts_with("POST") {
                return (201, json!({"metadata": {"name": "new", "uid": "u"}}));
            }
            (403, json!("forbidden"))
        };
        let (client, _) = test_server::start(answer).await;
        let result = CreatedObjects::new(&client, "run")
            .create_namespace("new".into())
            .await;
        let message = format!("{:#}", result.err().unwrap());
        assert!(
            message.starts_with("can't watch service accounts: ") && message.contains("forbidden"),
            "{message}"
        );
    }
}
