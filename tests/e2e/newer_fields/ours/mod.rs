//! What only we do with the newer fields.

pub mod image_gc;
pub mod refusals;
pub mod restarts;
pub mod stop_signals;
pub mod unknown_fields;

use crate::{harness::*, pods::support::assert_contains};

/// Waits until the pod is refused for `field`, and checks that the runtime has nothing of it.
#[track_caller]
fn assert_refused(ns: &Namespace, name: &str, field: &str) {
    let pod = ns.wait(name, "the refusal", |pod| {
        pod["status"]["reason"] == "Unsupported"
    });
    assert_eq!(
        (pod.phase(), pod.waiting("main")),
        ("Pending", "Unsupported")
    );
    assert_contains(pod["status"]["message"].text(), field);
    ns.event(name, "Unsupported", field);
    assert_eq!(crate::faults::runtime::ids_of(ns.sandbox, &pod), [""; 0]);
}
