//! One sandbox that tests take turns to break and mend, since starting one costs more than most of them do.

use std::sync::{Mutex, Once, PoisonError};

use crate::harness::*;

static SPARE: Mutex<Option<Sandbox>> = Mutex::new(None);

/// Runs `test` alone on an empty node. It must leave every part running, and configured as it found it.
/// The sandbox of a test that fails isn't used again.
pub fn alone(test: impl FnOnce(&Sandbox, &Namespace)) {
    static AT_EXIT: Once = Once::new();
    // SAFETY: the handler is a plain function that lives as long as the process.
    AT_EXIT.call_once(|| _ = unsafe { libc::atexit(end_spare) });

    let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let sandbox = spare.take().unwrap_or_else(|| Sandbox::builder().start_without_a_slot());
    let ns = sandbox.namespace();
    test(&sandbox, &ns);
    empty(&ns);
    drop(ns);
    *spare = Some(sandbox);
}

fn empty(ns: &Namespace) {
    for manifest in std::fs::read_dir(ns.sandbox.folder.join("manifests")).unwrap() {
        std::fs::remove_file(manifest.unwrap().path()).unwrap();
    }
    let owners = ["apps/v1/namespaces/*/deployments", "batch/v1/namespaces/*/jobs"];
    let owners = owners.map(|path| format!("/apis/{}", path.replace('*', &ns.name)));
    for path in owners.into_iter().chain([ns.path("pods")]) {
        block_on(ns.sandbox.api.client.delete(&path, &json!({"propagationPolicy": "Background"}))).unwrap();
    }
    ns.pods().wait_all("the test's pods to go", <[Value]>::is_empty);
}

/// The sandbox would end by itself, but only after `cargo test` had returned.
extern "C" fn end_spare() {
    if let Ok(mut spare) = SPARE.try_lock() {
        spare.take();
    }
}
