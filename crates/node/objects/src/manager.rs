//! Watches each ConfigMap, Secret, RuntimeClass and trust bundle for as long as a pod uses it.
//!
//! The Node authorizer lets a node watch Secrets only by name, so each object has a watch of its own.
//! All the pods that use the object share that watch.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use plimsoll_api::{Client, Unreadable, WatchEvent};
use plimsoll_base::{
    lock,
    task::{Task, publish},
};
use tokio::{sync::watch, time::Instant};

use crate::{
    object::{ApiObject, ObjectData, ObjectKey, ObjectKind},
    offline_cache::OfflineCache,
    trust_bundles,
};

/// Just after a pod is bound, the Node authorizer may not have seen it yet, and refuses access to
/// the pod's objects. A refusal within this time is therefore retried without being reported.
pub const AUTHORIZER_LAG: Duration = Duration::from_secs(2);
const CACHE_KIND: &str = "object";

/// Why an object's content isn't available.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("{0} not found")]
    NotFound(ObjectKey),
    /// The object couldn't be fetched or decoded, so it may well exist.
    #[error("couldn't get {key}: {cause}")]
    Unavailable { key: ObjectKey, cause: String },
    #[error("couldn't get {0}")]
    WatchEnded(ObjectKey),
}

#[derive(Clone, PartialEq)]
enum State {
    Loading,
    /// Holds the cause, for messages.
    Unavailable(String),
    /// `None` means that there is no such object.
    Known(Option<Arc<ObjectData>>),
}

type Registry = Mutex<HashMap<ObjectKey, Weak<SharedWatch>>>;

/// Hands out [`WatchedObject`]s, and starts a watch for each object that has none yet.
#[derive(Clone)]
pub struct ObjectManager {
    client: Option<Client>,
    cache: OfflineCache,
    watches: Arc<Registry>,
    discovery: trust_bundles::Discovery,
}

/// The watch of one object. It ends when the last [`WatchedObject`] that shares it is dropped.
struct SharedWatch {
    key: ObjectKey,
    state: watch::Receiver<State>,
    registry: Arc<Registry>,
    cache: OfflineCache,
    _task: Option<Task>,
}

impl Drop for SharedWatch {
    fn drop(&mut self) {
        lock(&self.registry).remove(&self.key);
        self.cache.remove(CACHE_KIND, &self.key.watch_path());
    }
}

/// A reference to an object, which is kept up to date for as long as the reference lives.
pub struct WatchedObject {
    shared: Arc<SharedWatch>,
    state: watch::Receiver<State>,
    /// Whether the content has been read since [`Self::changed`] last returned.
    was_read: bool,
}

impl ObjectManager {
    /// `client` is `None` on a standalone node, where no object is available.
    pub fn new(client: Option<Client>, cache: OfflineCache) -> Self {
        Self {
            client,
            cache,
            watches: Arc::default(),
            discovery: trust_bundles::Discovery::default(),
        }
    }

    /// Returns at once. The object is fetched in the background, unless it is already watched.
    pub fn watch(&self, key: ObjectKey) -> WatchedObject {
        let existing = lock(&self.watches).get(&key).and_then(Weak::upgrade);
        let shared = existing.unwrap_or_else(|| self.start_watch(key));
        WatchedObject {
            state: shared.state.clone(),
            shared,
            was_read: false,
        }
    }

    fn start_watch(&self, key: ObjectKey) -> Arc<SharedWatch> {
        let (sender, state) = watch::channel(match self.client {
            Some(_) => State::Loading,
            None => State::Unavailable("the node has no kubeconfig".into()),
        });
        let publisher = Publisher {
            sender,
            cache: self.cache.clone(),
            cache_key: key.watch_path(),
        };
        let spawn = |client| match key.kind {
            ObjectKind::TrustBundle | ObjectKind::SignerTrustBundles => Task::spawn(
                trust_bundles::run_watch(client, self.discovery.clone(), key.clone(), publisher),
            ),
            _ => Task::spawn(run_watch(client, key.clone(), publisher)),
        };
        let shared = Arc::new(SharedWatch {
            key: key.clone(),
            state,
            registry: self.watches.clone(),
            cache: self.cache.clone(),
            _task: self.client.clone().map(spawn),
        });
        lock(&self.watches).insert(key, Arc::downgrade(&shared));
        shared
    }
}

impl WatchedObject {
    pub fn key(&self) -> &ObjectKey {
        &self.shared.key
    }

    /// Returns the content, once it has been fetched. It is `None` if the object doesn't exist and
    /// is `optional`.
    pub async fn get(&mut self, optional: bool) -> Result<Option<Arc<ObjectData>>, ObjectError> {
        // Only the first read marks a change as seen. Otherwise, with two volumes made from one
        // object, the second volume's read could hide a change from the first.
        let mut copy = self.state.clone();
        let receiver = if std::mem::replace(&mut self.was_read, true) {
            &mut copy
        } else {
            &mut self.state
        };
        let state = receiver
            .wait_for(|state| *state != State::Loading)
            .await
            .map(|state| state.clone());
        let key = || self.key().clone();
        match state {
            Ok(State::Known(None)) if !optional => Err(ObjectError::NotFound(key())),
            Ok(State::Known(data)) => Ok(data),
            Ok(State::Unavailable(cause)) => Err(ObjectError::Unavailable { key: key(), cause }),
            Ok(State::Loading) | Err(_) => Err(ObjectError::WatchEnded(key())),
        }
    }

    /// Waits until the object differs from what [`Self::get`] last returned.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
        self.was_read = false;
    }
}

/// Passes what a watch learns on to the object's readers, and to the offline cache.
pub(crate) struct Publisher {
    sender: watch::Sender<State>,
    cache: OfflineCache,
    cache_key: String,
}

impl Publisher {
    /// `None` means that there is no such object.
    pub fn known(&self, data: Option<ObjectData>) {
        let data = data.map(Arc::new);
        self.cache.put(CACHE_KIND, &self.cache_key, &data);
        publish(&self.sender, State::Known(data));
    }

    /// The object exists but can't be decoded. It must not count as absent, which would empty an
    /// optional volume. Its last readable content is still served.
    pub fn unreadable(&self, unreadable: &Unreadable) {
        if !matches!(*self.sender.borrow(), State::Known(Some(_))) {
            publish(&self.sender, State::Unavailable(unreadable.reason.clone()));
        }
    }

    /// A request has failed. What was last known is still served.
    pub fn failed(&self, cause: String) {
        if !matches!(*self.sender.borrow(), State::Known(_)) {
            let cached = self.cache.get(CACHE_KIND, &self.cache_key);
            let state = cached.map_or(State::Unavailable(cause), State::Known);
            publish(&self.sender, state);
        }
    }
}

async fn run_watch(client: Client, key: ObjectKey, publisher: Publisher) {
    let began = Instant::now();
    let mut watch = client.watch::<ApiObject>(&key.watch_path());
    loop {
        let event = watch.try_next().await;
        if let Ok(WatchEvent::Listed(_)) = &event
            && let Some(unreadable) = watch.unreadable().first()
        {
            publisher.unreadable(unreadable);
            continue;
        }
        let object = match event {
            Ok(WatchEvent::Listed(mut objects)) => objects.pop(),
            Ok(WatchEvent::Changed(object)) => Some(object),
            Ok(WatchEvent::Deleted(_)) => None,
            Err(error) => {
                let is_lag = error.code() == Some(403) && began.elapsed() < AUTHORIZER_LAG;
                if !is_lag {
                    publisher.failed(error.to_string());
                }
                continue;
            }
        };
        publisher.known(object.map(|object| object.into_data(key.kind)));
    }
}
