//! A copy of one cluster's objects, kept by watches and sorted by history.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use plimsoll_api::{Client, WatchEvent};
use plimsoll_harness::{ObjectExt, block_on};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::kinds::{self, Kind};
use crate::step::HISTORY_LABEL;

/// One version of an object.
pub struct Object {
    pub kind: &'static Kind,
    pub json: Value,
    /// Its normal form, once a view has needed it.
    pub normal: OnceLock<Arc<Value>>,
}

/// The objects of one history.
#[derive(Clone, Default)]
pub struct Objects {
    pub by_uid: BTreeMap<String, Arc<Object>>,
    /// The parts of names that were made up in this cluster, and what views have in their place.
    pub aliases: HashMap<String, String>,
    pub changed_at: Option<Instant>,
}

type Histories = HashMap<String, Objects>;

pub struct Mirror {
    histories: Arc<Mutex<Histories>>,
    watches: Vec<JoinHandle<()>>,
}

impl Mirror {
    pub fn start(client: &Client) -> Self {
        let histories = Arc::<Mutex<Histories>>::default();
        let watch = |kind: &'static Kind| {
            let mut watch = client.watch::<Value>(&kind.collection(""));
            let histories = histories.clone();
            tokio::spawn(async move {
                loop {
                    let event = watch.next().await;
                    apply(&mut histories.lock().unwrap(), kind, event);
                }
            })
        };
        let watches = block_on(async { kinds::ALL.iter().map(watch).collect() });
        Self { histories, watches }
    }

    fn lock(&self) -> MutexGuard<'_, Histories> {
        self.histories.lock().unwrap()
    }

    pub fn objects(&self, history: &str) -> Objects {
        self.lock().get(history).cloned().unwrap_or_default()
    }

    pub fn changed_at(&self, history: &str) -> Option<Instant> {
        self.lock().get(history)?.changed_at
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.watches.iter().for_each(JoinHandle::abort);
    }
}

fn apply(histories: &mut Histories, kind: &'static Kind, event: WatchEvent<Value>) {
    match event {
        WatchEvent::Listed(all) => {
            for objects in histories.values_mut() {
                objects.by_uid.retain(|_, it| it.kind.name != kind.name);
            }
            for json in all {
                apply(histories, kind, WatchEvent::Changed(json));
            }
        }
        WatchEvent::Changed(mut json) => {
            let metadata = json["metadata"].as_object_mut().unwrap();
            metadata.remove("managedFields");
            let objects = touch(histories, &json);
            objects.aliases.extend(crate::normal::alias(kind, &json));
            let uid = json.uid().to_owned();
            let normal = OnceLock::new();
            let object = Object { kind, json, normal };
            objects.by_uid.insert(uid, Arc::new(object));
        }
        WatchEvent::Deleted(json) => drop(touch(histories, &json).by_uid.remove(json.uid())),
    }
}

/// Notes a change in the object's history.
fn touch<'a>(histories: &'a mut Histories, json: &Value) -> &'a mut Objects {
    let metadata = &json["metadata"];
    let label = metadata["labels"][HISTORY_LABEL].as_str();
    let history = label.unwrap_or(metadata["namespace"].text());
    let objects = histories.entry(history.to_owned()).or_default();
    objects.changed_at = Some(Instant::now());
    objects
}

impl Objects {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        let all = self.by_uid.values();
        all.filter(move |it| it.kind.name == kind)
            .map(|it| &it.json)
    }

    pub fn get<'a>(&'a self, kind: &'a str, name: &str) -> Option<&'a Value> {
        self.of_kind(kind).find(|it| it.name() == name)
    }
}
