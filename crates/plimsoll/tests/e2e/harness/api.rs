//! A kept connection to the API server, for looking and waiting at less cost than kubectl's.

use std::path::Path;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

use plimsoll_api::{Client, Event, Options, Patch};
use serde_json::Value;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

use super::DEADLINE;

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// Runs a future from a synchronous test. Tasks that it spawns go on in the background.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// An administrator's client. Its calls fail the test on any error.
pub struct Api {
    pub client: Client,
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        Self { client: block_on(Client::connect(Some(kubeconfig), Options::default())).unwrap() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        expect(path, block_on(self.client.get(path)))
    }

    /// `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        expect(path, block_on(self.client.get_opt(path)))
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        expect(path, block_on(self.client.post(path, body)))
    }

    /// A strategic merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        expect(path, block_on(self.client.patch(path, Patch::Strategic, body)))
    }

    /// Starts recording a collection, whose path may carry selectors. It returns once the first list is in.
    #[track_caller]
    pub fn history(&self, collection: &str) -> History {
        let shared = Arc::new((Mutex::new(Record::default()), Condvar::new()));
        let (client, path, writer) = (self.client.clone(), collection.to_owned(), shared.clone());
        let task = RUNTIME.spawn(async move {
            let mut watch = client.watch::<Value>(&path);
            loop {
                let event = watch.next().await;
                writer.0.lock().unwrap().note(event);
                writer.1.notify_all();
            }
        });
        let history = History { path: collection.to_owned(), shared, task };
        history.wait_all("the first list", |_| true);
        history
    }

    /// Starts recording one object of a collection. It need not exist yet.
    #[track_caller]
    pub fn history_of(&self, collection: &str, name: &str) -> History {
        self.history(&format!("{collection}?fieldSelector=metadata.name%3D{name}"))
    }

    /// Waits until the object exists and passes `check`.
    #[track_caller]
    pub fn wait(&self, collection: &str, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.history_of(collection, name).wait(what, check)
    }
}

#[track_caller]
fn expect<T>(path: &str, result: Result<T, plimsoll_api::Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{path}: {error}"),
    }
}

#[derive(Default)]
struct Record {
    /// `None` until the first list.
    current: Option<Vec<Value>>,
    versions: Vec<Value>,
}

impl Record {
    fn note(&mut self, event: Event<Value>) {
        let current = self.current.get_or_insert_default();
        let (object, exists) = match event {
            Event::Listed(objects) => {
                self.versions.extend(objects.iter().cloned());
                *current = objects;
                return;
            }
            Event::Changed(object) => (object, true),
            Event::Deleted(object) => (object, false),
        };
        current.retain(|other| other["metadata"]["uid"] != object["metadata"]["uid"]);
        current.extend(exists.then(|| object.clone()));
        self.versions.push(object);
    }
}

/// Every version of some objects since the recording began, so that a test misses no passing state.
pub struct History {
    path: String,
    shared: Arc<(Mutex<Record>, Condvar)>,
    task: JoinHandle<()>,
}

impl History {
    /// All versions so far, oldest first. A deleted object's last state is among them.
    pub fn versions(&self) -> Vec<Value> {
        self.shared.0.lock().unwrap().versions.clone()
    }

    /// The first version, past or future, that passes `check`.
    #[track_caller]
    pub fn wait(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.wait_within(DEADLINE, what, check)
    }

    #[track_caller]
    pub fn wait_within(&self, limit: Duration, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.until(limit, what, |record| record.versions.iter().find(|version| check(version)).cloned())
    }

    /// Waits until the objects that exist now pass `check` together.
    #[track_caller]
    pub fn wait_all(&self, what: &str, check: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        self.until(DEADLINE, what, |record| record.current.as_ref().filter(|objects| check(objects)).cloned())
    }

    #[track_caller]
    fn until<T>(&self, limit: Duration, what: &str, check: impl Fn(&Record) -> Option<T>) -> T {
        let (record, changed) = &*self.shared;
        let mut found = None;
        let waiting = |record: &mut Record| {
            found = check(record);
            found.is_none()
        };
        let (record, _) = changed.wait_timeout_while(record.lock().unwrap(), limit, waiting).unwrap();
        if let Some(value) = found {
            return value;
        }
        let objects: Vec<_> = record.current.iter().flatten().take(20).map(super::report::brief).collect();
        drop(record);
        panic!("waited {limit:?} for {what} at {}, which holds:\n{}", self.path, objects.join("\n"));
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.task.abort();
    }
}
