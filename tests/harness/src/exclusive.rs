//! One sandbox that tests break and repair, one test at a time. Starting a sandbox for each would
//! cost more than most of those tests do.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use serde_json::{Value, json};

use super::{Namespace, Sandbox, block_on, eventually, slots};

/// The sandbox, while it passes from one test to the next.
static IDLE_SANDBOX: Mutex<Option<Sandbox>> = Mutex::new(None);

/// Runs `test` alone on an empty node. The test must leave every part running, and configured as it
/// found it. If it fails, the next test gets a new sandbox.
pub fn with_exclusive_sandbox(test: impl FnOnce(&Sandbox, &Namespace)) {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    static SLOT_ADDED: Once = Once::new();

    WAITING.fetch_add(1, Ordering::Relaxed);
    let mut idle = IDLE_SANDBOX.lock().unwrap_or_else(PoisonError::into_inner);
    WAITING.fetch_sub(1, Ordering::Relaxed);
    let sandbox = idle
        .take()
        .unwrap_or_else(|| Sandbox::builder().start_without_a_slot());

    let ns = sandbox.namespace();
    test(&sandbox, &ns);
    remove_all_pods(&ns);
    drop(ns);

    if WAITING.load(Ordering::Relaxed) > 0 {
        *idle = Some(sandbox);
    } else {
        drop(sandbox);
        SLOT_ADDED.call_once(slots::add_sandbox_slot);
    }
}

fn remove_all_pods(ns: &Namespace) {
    for manifest in std::fs::read_dir(ns.sandbox.folder.join("manifests")).unwrap() {
        std::fs::remove_file(manifest.unwrap().path()).unwrap();
    }
    let options = json!({"propagationPolicy": "Background"});
    for path in [
        ns.collection("apps", "deployments"),
        ns.collection("batch", "jobs"),
        ns.path("pods"),
    ] {
        block_on(ns.sandbox.api.client.delete(&path, &options)).unwrap();
    }
    ns.pods()
        .wait_all("the test's pods to go", <[Value]>::is_empty);
    // A static pod outlasts its mirror pod, and the next test may count the node's containers.
    eventually("the test's containers to go", || {
        let left = ns
            .sandbox
            .runtime_containers("io.kubernetes.pod.namespace", &ns.name);
        left.is_empty().then_some(())
    });
}
