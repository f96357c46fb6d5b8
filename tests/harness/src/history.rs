//! Records a watch, so that a test can wait for a state or check all that have passed.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use plimsoll_api::{Client, WatchEvent};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::DEADLINE;
use super::api::RUNTIME;

/// The events that the watch has delivered, and that no check has seen yet.
#[derive(Default)]
struct Inbox {
    unread: Vec<WatchEvent<Value>>,
    total: usize,
}

/// What the events so far add up to.
#[derive(Default)]
struct Record {
    /// The objects that exist now. It is `None` until the first list has come.
    current: Option<Vec<Value>>,
    versions: Vec<Value>,
}

impl Record {
    fn apply(&mut self, event: WatchEvent<Value>) {
        let current = self.current.get_or_insert_default();
        let (object, exists) = match event {
            WatchEvent::Listed(objects) => {
                self.versions.extend(objects.iter().cloned());
                *current = objects;
                return;
            }
            WatchEvent::Changed(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
        };
        current.retain(|other| other["metadata"]["uid"] != object["metadata"]["uid"]);
        current.extend(exists.then(|| object.clone()));
        self.versions.push(object);
    }
}

/// Every version of some objects since the recording began, so that a test misses no passing state.
pub struct History {
    path: String,
    /// The watch's task never takes this lock, so a check that holds it may call the API.
    record: Mutex<Record>,
    inbox: Arc<(Mutex<Inbox>, Condvar)>,
    task: JoinHandle<()>,
}

impl History {
    pub(super) fn record(client: Client, path: &str) -> Self {
        let inbox = Arc::<(Mutex<Inbox>, Condvar)>::default();
        let mut watch = client.watch::<Value>(path);
        let writer = inbox.clone();
        let task = RUNTIME.spawn(async move {
            loop {
                let event = watch.next().await;
                let mut inbox = writer.0.lock().unwrap();
                inbox.unread.push(event);
                inbox.total += 1;
                writer.1.notify_all();
            }
        });
        Self {
            path: path.to_owned(),
            record: Mutex::default(),
            inbox,
            task,
        }
    }

    /// Takes in the unread events, and returns the record with the number of events in it.
    fn latest(&self) -> (MutexGuard<'_, Record>, usize) {
        let mut record = self.record.lock().unwrap();
        let mut inbox = self.inbox.0.lock().unwrap();
        for event in inbox.unread.drain(..) {
            record.apply(event);
        }
        (record, inbox.total)
    }

    /// All versions so far, oldest first. A deleted object's last state is among them.
    pub fn versions(&self) -> Vec<Value> {
        self.latest().0.versions.clone()
    }

    /// Waits for the first version, past or future, that passes `check`.
    #[track_caller]
    pub fn wait(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        self.wait_within(DEADLINE, what, check)
    }

    #[track_caller]
    pub fn wait_within(
        &self,
        limit: Duration,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
        self.until(limit, what, |record| {
            record
                .versions
                .iter()
                .find(|version| check(version))
                .cloned()
        })
    }

    /// Waits until the objects that exist now pass `check` together.
    #[track_caller]
    pub fn wait_all(&self, what: &str, check: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        self.until(DEADLINE, what, |record| {
            record
                .current
                .as_ref()
                .filter(|objects| check(objects))
                .cloned()
        })
    }

    #[track_caller]
    fn until<T>(&self, limit: Duration, what: &str, check: impl Fn(&Record) -> Option<T>) -> T {
        let began = Instant::now();
        let (inbox, changed) = &*self.inbox;
        loop {
            let (record, seen) = self.latest();
            if let Some(value) = check(&record) {
                return value;
            }
            drop(record);
            let Some(left) = limit.checked_sub(began.elapsed()) else {
                break;
            };
            drop(
                changed
                    .wait_timeout_while(inbox.lock().unwrap(), left, |inbox| inbox.total == seen),
            );
        }
        let objects: Vec<_> = self
            .latest()
            .0
            .current
            .iter()
            .flatten()
            .take(20)
            .map(super::report::one_line)
            .collect();
        panic!(
            "waited {limit:?} for {what} at {}, which holds:\n{}",
            self.path,
            objects.join("\n")
        );
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.task.abort();
    }
}
