//! What a run has made outside its namespaces, and those, so that it deletes all of that and
//! nothing else.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, escape};
use plimsoll_base::lock;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{
    REQUESTS_IN_FLIGHT, RUN_LABEL,
    interrupts::{Interrupts, with_grace},
    namespace::{NAMESPACES, Namespace},
    tracker::Metadata,
};
use crate::say;

/// One object. Another that takes its name has another UID.
#[derive(Clone)]
pub struct Handle {
    pub path: String,
    pub uid: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

impl Handle {
    fn of(collection: &str, Object { metadata }: Object) -> Self {
        Self {
            path: format!("{collection}/{}", escape(&metadata.name)),
            uid: metadata.uid,
        }
    }

    /// Fails if the name is taken, or if the object has a field that its kind lacks.
    pub async fn create(
        client: &Client,
        collection: &str,
        body: &Value,
    ) -> Result<Self, plimsoll_api::Error> {
        Ok(Self::of(
            collection,
            client
                .post(&format!("{collection}?fieldValidation=Strict"), body)
                .await?,
        ))
    }

    pub async fn delete(&self, client: &Client) -> Result<(), plimsoll_api::Error> {
        let options =
            json!({"preconditions": {"uid": self.uid}, "propagationPolicy": "Background"});
        match client.delete(&self.path, &options).await {
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
            other => other,
        }
    }
}

#[derive(Clone)]
pub struct Made {
    pub client: Client,
    /// The run's UUID.
    pub run: String,
    namespaces: Arc<Mutex<Vec<Namespace>>>,
    objects: Arc<Mutex<Vec<Handle>>>,
    /// The collections in which a create failed, but may have been stored all the same.
    doubtful: Arc<Mutex<BTreeSet<String>>>,
    /// Each create that is under way holds it for reading.
    creating: Arc<RwLock<()>>,
}

impl Made {
    pub fn new(client: &Client, run: &str) -> Self {
        let (namespaces, objects, doubtful, creating) = Default::default();
        Self {
            client: client.clone(),
            run: run.into(),
            namespaces,
            objects,
            doubtful,
            creating,
        }
    }

    /// Returns once it takes pods.
    pub async fn namespace(&self, name: String) -> Result<Namespace> {
        let this = self.clone();
        let create = self.to_its_end(NAMESPACES.into(), async move {
            let namespace = Namespace::named(&this.client, name, &this.run).await?;
            lock(&this.namespaces).push(namespace.clone());
            Ok(namespace)
        });
        let namespace = create.await?;
        namespace.accepts_pods().await?;
        Ok(namespace)
    }

    /// An object of a kind that has no namespace.
    pub async fn object(&self, collection: String, body: Value) -> Result<Handle> {
        let this = self.clone();
        let create = self.to_its_end(collection.clone(), async move {
            let handle = Handle::create(&this.client, &collection, &body).await?;
            lock(&this.objects).push(handle.clone());
            Ok(handle)
        });
        create.await
    }

    /// A create that was dropped on Ctrl-C could still make its object, unknown to us.
    async fn to_its_end<T: Send + 'static>(
        &self,
        collection: String,
        create: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (guard, doubtful) = (
            self.creating.clone().read_owned().await,
            self.doubtful.clone(),
        );
        let task = tokio::spawn(async move {
            let _guard = guard;
            create.await.inspect_err(|error| {
                let code = error.downcast_ref().and_then(plimsoll_api::Error::code);
                // Only a refusal proves that nothing was stored.
                if !matches!(code, Some(400..=407 | 409..=499)) {
                    lock(&doubtful).insert(collection);
                }
            })
        });
        task.await?
    }

    /// Waits for the pods to go, and if `wholly` for the namespaces too, so that a run right after
    /// this one finds the cluster as this one did.
    pub async fn clean_up(
        &self,
        wholly: bool,
        timeout: Duration,
        interrupts: &mut Interrupts,
    ) -> Result<()> {
        let mut stop = pin!(async {
            interrupts.allow(tokio::time::sleep(timeout)).await;
        });
        let (deleted, stopped) = with_grace(self.delete_all(), &mut stop).await;
        let namespaces = deleted.with_context(|| {
            format!(
                "gave up the clean-up: what is left is labelled {}",
                self.selector()
            )
        })??;
        let gone = async {
            let all = || stream::iter(&namespaces).map(Ok);
            all()
                .try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::empty)
                .await?;
            if wholly {
                all()
                    .try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::gone)
                    .await
            } else {
                Ok(())
            }
        };
        let waited = async {
            tokio::select! {
                gone = gone => Some(gone),
                () = stop => None,
            }
        };
        match if stopped { None } else { waited.await } {
            Some(Ok(())) => {}
            Some(Err(error)) => say(&format!(
                "Not waiting for it to go, which it does by itself: {error:#}"
            )),
            None => say("Some of it is still going. The cluster finishes that by itself."),
        }
        Ok(())
    }

    fn selector(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    /// Returns the namespaces, which take a while to go.
    async fn delete_all(&self) -> Result<Vec<Namespace>> {
        let _no_more = self.creating.write().await;
        let (namespaces, objects) = (lock(&self.namespaces).clone(), lock(&self.objects).clone());
        match &namespaces[..] {
            [] => {}
            [only] => say(&format!("Deleting the namespace {}", only.name())),
            all => say(&format!("Deleting {} namespaces", all.len())),
        }
        let known = self
            .delete(namespaces.iter().map(Namespace::handle).chain(objects))
            .await;
        let strays = async { self.delete(self.strays().await?).await };
        known.and(strays.await).map(|()| namespaces)
    }

    /// All that has this run's label where a create's outcome is unknown.
    async fn strays(&self) -> Result<Vec<Handle>> {
        let (collections, selector, mut found) =
            (lock(&self.doubtful).clone(), self.selector(), Vec::new());
        for collection in collections {
            let list = self
                .client
                .list::<Object>(&format!("{collection}?labelSelector={}", escape(&selector)))
                .await;
            let list = list.with_context(|| {
                format!("can't tell if {collection} has more, labelled {selector}")
            })?;
            found.extend(
                list.items
                    .into_iter()
                    .map(|object| Handle::of(&collection, object)),
            );
        }
        Ok(found)
    }

    async fn delete(&self, handles: impl IntoIterator<Item = Handle>) -> Result<()> {
        let delete = async |handle: Handle| {
            Some(format!(
                "{}: {}",
                handle.path,
                handle.delete(&self.client).await.err()?
            ))
        };
        let deletes = stream::iter(handles)
            .map(delete)
            .buffer_unordered(REQUESTS_IN_FLIGHT);
        let failures: Vec<_> = deletes.filter_map(std::future::ready).collect().await;
        if let Some(first) = failures.first() {
            bail!(
                "can't clean up {} objects, labelled {} ({first})",
                failures.len(),
                self.selector()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::faulty;

    #[tokio::test]
    async fn a_create_without_a_clear_answer_is_looked_up_and_deleted() {
        let found = [
            "GET /api/v1/namespaces?labelSelector=plimsoll.io%2Fload%3Drun&limit=50&continue=",
            "DELETE /api/v1/namespaces/stored",
        ];
        for (code, requests) in [(504, &found[..]), (409, &[])] {
            let (client, heard) =
                faulty::server(move |request| match request.starts_with("POST") {
                    true => (code, json!({})),
                    false => (
                        200,
                        json!({"items": [{"metadata": {"name": "stored", "uid": "u"}}]}),
                    ),
                })
                .await;
            let made = Made::new(&client, "run");
            assert!(made.namespace("stored".into()).await.is_err());
            made.delete_all().await.unwrap();
            assert_eq!(&lock(&heard)[1..], requests);
        }
    }

    #[tokio::test]
    async fn a_missing_right_is_told_and_not_waited_out() {
        let (client, _) = faulty::server(|request| match request.starts_with("POST") {
            true => (201, json!({"metadata": {"name": "new", "uid": "u"}})),
            false => (403, json!("forbidden")),
        })
        .await;
        let said = format!(
            "{:#}",
            Made::new(&client, "run")
                .namespace("new".into())
                .await
                .err()
                .unwrap()
        );
        assert!(
            said.starts_with("can't watch service accounts: ") && said.contains("forbidden"),
            "{said}"
        );
    }
}
