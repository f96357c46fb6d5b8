//! ConfigMaps, Secrets and RuntimeClasses: one watch for each, by name, for as long as a pod holds
//! it. The Node authoriser allows no wider watch.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::ByteString;
use plimsoll_api::{Client, WatchEvent, escape};
use plimsoll_base::lock;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::Instant};

use super::Cache;
use crate::task::{Task, publish};

/// The authoriser refuses for a moment after a pod is bound, until it has seen the pod itself.
pub(super) const PASSING: Duration = Duration::from_secs(2);

/// An object's content. A RuntimeClass has the one key `handler`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    #[serde(flatten)]
    values: BTreeMap<String, ByteString>,
    /// The keys that came from a ConfigMap's `binaryData`. They are stored under a name that no key
    /// can have.
    #[serde(
        rename = "/binary",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub binary_keys: BTreeSet<String>,
}

impl std::ops::Deref for Data {
    type Target = BTreeMap<String, ByteString>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    ConfigMap,
    Secret,
    RuntimeClass,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    kind: Kind,
    namespace: String,
    name: String,
}

impl Key {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind == Kind::RuntimeClass {
            ""
        } else {
            namespace
        };
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    fn path(&self) -> String {
        let collection = match self.kind {
            Kind::ConfigMap => format!("/api/v1/namespaces/{}/configmaps", escape(&self.namespace)),
            Kind::Secret => format!("/api/v1/namespaces/{}/secrets", escape(&self.namespace)),
            Kind::RuntimeClass => "/apis/node.k8s.io/v1/runtimeclasses".into(),
        };
        format!(
            "{collection}?fieldSelector=metadata.name%3D{}",
            escape(&self.name)
        )
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} {:?}",
            format!("{:?}", self.kind).to_lowercase(),
            self.name
        )
    }
}

#[derive(Clone, PartialEq)]
enum State {
    Loading,
    Unreachable(String),
    Known(Option<Arc<Data>>),
}

type Registry = Mutex<HashMap<Key, Weak<Entry>>>;

pub struct Objects {
    client: Option<Client>,
    cache: Cache,
    entries: Arc<Registry>,
}

struct Entry {
    key: Key,
    state: watch::Receiver<State>,
    registry: Arc<Registry>,
    cache: Cache,
    _watch: Option<Task>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&self.registry).remove(&self.key);
        self.cache.remove("object", &self.key.path());
    }
}

/// Keeps an object current.
pub struct Held {
    entry: Arc<Entry>,
    state: watch::Receiver<State>,
    /// Whether the content has been read since [`Self::changed`] last returned.
    read: bool,
}

impl Objects {
    pub fn new(client: Option<Client>, cache: Cache) -> Self {
        Self {
            client,
            cache,
            entries: Arc::default(),
        }
    }

    pub fn hold(&self, key: Key) -> Held {
        let known = lock(&self.entries).get(&key).and_then(Weak::upgrade);
        let entry = known.unwrap_or_else(|| {
            let first = match self.client {
                Some(_) => State::Loading,
                None => State::Unreachable("the node has no kubeconfig".into()),
            };
            let (sender, state) = watch::channel(first);
            let follow =
                |client| Task::spawn(follow(client, self.cache.clone(), key.clone(), sender));
            let _watch = self.client.clone().map(follow);
            let (registry, cache) = (self.entries.clone(), self.cache.clone());
            let entry = Arc::new(Entry {
                key: key.clone(),
                state,
                registry,
                cache,
                _watch,
            });
            lock(&self.entries).insert(key, Arc::downgrade(&entry));
            entry
        });
        Held {
            state: entry.state.clone(),
            entry,
            read: false,
        }
    }
}

impl Held {
    pub fn key(&self) -> &Key {
        &self.entry.key
    }

    /// The content, or `None` if there is no such object and it is optional.
    pub async fn get(&mut self, optional: bool) -> Result<Option<Arc<Data>>, String> {
        // Only the first read counts as seeing a change, or a second volume would hide one from the
        // first.
        let mut aside = self.state.clone();
        let receiver = if std::mem::replace(&mut self.read, true) {
            &mut aside
        } else {
            &mut self.state
        };
        let state = receiver
            .wait_for(|state| *state != State::Loading)
            .await
            .map(|state| state.clone());
        match state {
            Ok(State::Known(None)) if !optional => Err(format!("{} not found", self.key())),
            Ok(State::Known(data)) => Ok(data),
            Ok(State::Unreachable(cause)) => Err(format!("couldn't get {}: {cause}", self.key())),
            _ => Err(format!("couldn't get {}", self.key())),
        }
    }

    /// Returns when the object differs from what [`Self::get`] last gave.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
        self.read = false;
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    data: Option<BTreeMap<String, String>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
    handler: Option<String>,
}

impl Object {
    fn into_data(self, kind: Kind) -> Data {
        let texts = self
            .data
            .into_iter()
            .flatten()
            .chain(self.handler.map(|handler| ("handler".into(), handler)));
        let decode = |text: String| match kind {
            Kind::Secret => BASE64_STANDARD.decode(text).unwrap_or_default(),
            _ => text.into_bytes(),
        };
        let binary = self.binary_data.unwrap_or_default();
        let binary_keys = binary.keys().cloned().collect();
        Data {
            values: texts
                .map(|(key, text)| (key, ByteString(decode(text))))
                .chain(binary)
                .collect(),
            binary_keys,
        }
    }
}

async fn follow(client: Client, cache: Cache, key: Key, sender: watch::Sender<State>) {
    let (path, began) = (key.path(), Instant::now());
    let mut watch = client.watch::<Object>(&path);
    loop {
        let event = watch.try_next().await;
        if let (Ok(WatchEvent::Listed(_)), Some(unreadable)) = (&event, watch.unreadable().first())
        {
            // It exists, so an optional volume must not be emptied. Its last readable content still
            // serves.
            if !matches!(*sender.borrow(), State::Known(Some(_))) {
                publish(&sender, State::Unreachable(unreadable.reason.clone()));
            }
            continue;
        }
        let object = match event {
            Ok(WatchEvent::Listed(mut objects)) => objects.pop(),
            Ok(WatchEvent::Changed(object)) => Some(object),
            Ok(WatchEvent::Deleted(_)) => None,
            Err(error) => {
                let passing = error.code() == Some(403) && began.elapsed() < PASSING;
                if !passing && !matches!(*sender.borrow(), State::Known(_)) {
                    let cached = cache.get("object", &path).map(State::Known);
                    publish(
                        &sender,
                        cached.unwrap_or_else(|| State::Unreachable(error.to_string())),
                    );
                }
                continue;
            }
        };
        let data = object.map(|object| Arc::new(object.into_data(key.kind)));
        cache.put("object", &path, &data);
        publish(&sender, State::Known(data));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_content_opens_with_and_without_binary_keys() {
        for (stored, binary) in [
            (r#"{"a":"MQ=="}"#, false),
            (r#"{"a":"MQ==","/binary":["a"]}"#, true),
        ] {
            let data: Data = serde_json::from_str(stored).unwrap();
            assert_eq!(
                (data.len(), &data["a"].0[..], data.binary_keys.contains("a")),
                (1, &b"1"[..], binary)
            );
            assert_eq!(serde_json::to_string(&data).unwrap(), stored);
        }
    }
}
