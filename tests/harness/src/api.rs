//! A client of the API server, which reads and waits at far less cost than kubectl.

use std::path::Path;
use std::sync::LazyLock;

use plimsoll_api::{Client, ClientOptions, Patch};
use serde_json::Value;
use tokio::runtime::{Builder, Handle};

use super::History;

/// The tests are synchronous, and share this one thread for their API requests and watches.
pub(super) static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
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
        Self {
            client: block_on(Client::connect(Some(kubeconfig), ClientOptions::default())).unwrap(),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        expect(path, block_on(self.client.get(path)))
    }

    /// Reads an object, or returns `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        expect(path, block_on(self.client.get_opt(path)))
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        expect(path, block_on(self.client.post(path, body)))
    }

    /// Sends a strategic merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        expect(
            path,
            block_on(self.client.patch(path, Patch::Strategic, body)),
        )
    }

    /// Starts recording a collection, whose path may carry selectors. It returns once the first
    /// list is in.
    #[track_caller]
    pub fn history(&self, collection: &str) -> History {
        let history = History::record(self.client.clone(), collection);
        history.wait_all("the first list", |_| true);
        history
    }

    /// Starts recording one object of a collection. It need not exist yet.
    #[track_caller]
    pub fn history_of(&self, collection: &str, name: &str) -> History {
        self.history(&format!(
            "{collection}?fieldSelector=metadata.name%3D{name}"
        ))
    }

    /// Waits until the object exists and passes `check`.
    #[track_caller]
    pub fn wait(
        &self,
        collection: &str,
        name: &str,
        what: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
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
