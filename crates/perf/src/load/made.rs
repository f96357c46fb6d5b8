//! What a run has made outside its namespaces, and those, so that it deletes all of that and nothing else.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_api::{Client, escape, lock};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::{REQUESTS_IN_FLIGHT, RUN_LABEL, interrupts::Interrupts, namespace::Namespace, tracker::Metadata};
use crate::say;

/// One object. Another that takes its name has another UID.
#[derive(Clone)]
pub struct Handle {
    pub path: String,
    pub uid: String,
}

impl Handle {
    /// Fails if the name is taken, or if the object has a field that its kind lacks.
    pub async fn create(client: &Client, collection: &str, body: &Value) -> Result<Self, plimsoll_api::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let Object { metadata } = client.post(&format!("{collection}?fieldValidation=Strict"), body).await?;
        Ok(Self { path: format!("{collection}/{}", escape(&metadata.name)), uid: metadata.uid })
    }

    pub async fn delete(&self, client: &Client) -> Result<(), plimsoll_api::Error> {
        let options = json!({"preconditions": {"uid": self.uid}, "propagationPolicy": "Background"});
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
    /// Each create that is under way holds it for reading.
    creating: Arc<RwLock<()>>,
}

impl Made {
    pub fn new(client: &Client, run: &str) -> Self {
        let (namespaces, objects, creating) = Default::default();
        Self { client: client.clone(), run: run.into(), namespaces, objects, creating }
    }

    /// Returns once it takes pods.
    pub async fn namespace(&self, name: String) -> Result<Namespace> {
        let this = self.clone();
        let create = self.to_its_end(async move {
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
        let create = self.to_its_end(async move {
            let handle = Handle::create(&this.client, &collection, &body).await?;
            lock(&this.objects).push(handle.clone());
            Ok(handle)
        });
        create.await
    }

    /// A create that was dropped on Ctrl-C could still make its object, unknown to us.
    async fn to_its_end<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        let guard = self.creating.clone().read_owned().await;
        let task = tokio::spawn(async move {
            let _guard = guard;
            work.await
        });
        task.await?
    }

    /// Waits for the pods to go, and if `wholly` for the namespaces too, so that a run right after this one finds the
    /// cluster as this one did.
    pub async fn clean_up(&self, wholly: bool, timeout: Duration, interrupts: &mut Interrupts) -> Result<()> {
        let _no_more = self.creating.write().await;
        let (namespaces, objects) = (lock(&self.namespaces).clone(), lock(&self.objects).clone());
        match &namespaces[..] {
            [] => {}
            [only] => say(&format!("Deleting the namespace {}", only.name())),
            all => say(&format!("Deleting {} namespaces", all.len())),
        }
        let handles = namespaces.iter().map(Namespace::handle).chain(objects);
        let delete =
            async |handle: Handle| Some(format!("{}: {}", handle.path, handle.delete(&self.client).await.err()?));
        let deletes = stream::iter(handles).map(delete).buffer_unordered(REQUESTS_IN_FLIGHT);
        let failures: Vec<_> = deletes.filter_map(std::future::ready).collect().await;
        if let Some(first) = failures.first() {
            bail!("can't clean up {} objects, labelled {RUN_LABEL}={} ({first})", failures.len(), self.run);
        }
        let gone = async {
            let all = || stream::iter(&namespaces).map(Ok);
            all().try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::empty).await?;
            if wholly { all().try_for_each_concurrent(REQUESTS_IN_FLIGHT, Namespace::gone).await } else { Ok(()) }
        };
        if !matches!(interrupts.allow(tokio::time::timeout(timeout, gone)).await, Some(Ok(Ok(())))) {
            say("Some of it is still going. The cluster finishes that by itself.");
        }
        Ok(())
    }
}
