//! One sandbox that tests take turns to break and mend, since starting one costs more than most of
//! them do.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use crate::harness::*;

static SPARE: Mutex<Option<Sandbox>> = Mutex::new(None);

/// Runs `test` alone on an empty node. It must leave every part running, and configured as it found
/// it. The sandbox of a test that fails isn't used again.
pub fn alone(test: impl FnOnce(&Sandbox, &Namespace)) {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    static FREED: Once = Once::new();

    WAITING.fetch_add(1, Ordering::Relaxed);
    let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    WAITING.fetch_sub(1, Ordering::Relaxed);
    let sandbox = spare
        .take()
        .unwrap_or_else(|| Sandbox::builder().start_without_a_slot());
    let ns = sandbox.namespace();
    test(&sandbox, &ns);
    empty(&ns);
    drop(ns);
    if WAITING.load(Ordering::Relaxed) > 0 {
        *spare = Some(sandbox);
    } else {
        drop(sandbox);
        FREED.call_once(Slot::add);
    }
}

fn empty(ns: &Namespace) {
    for manifest in std::fs::read_dir(ns.sandbox.folder.join("manifests")).unwrap() {
        std::fs::remove_file(manifest.unwrap().path()).unwrap();
    }
    let owners = [
        "apps/v1/namespaces/*/deployments",
        "batch/v1/namespaces/*/jobs",
    ];
    let owners = owners.map(|path| format!("/apis/{}", path.replace('*', &ns.name)));
    for path in owners.into_iter().chain([ns.path("pods")]) {
        block_on(
            ns.sandbox
                .api
                .client
                .delete(&path, &json!({"propagationPolicy": "Background"})),
        )
        .unwrap();
    }
    ns.pods()
        .wait_all("the test's pods to go", <[Value]>::is_empty);
}
