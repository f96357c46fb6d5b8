//! What the end-to-end tests share.
//!
//! ```text
//! let ns = Namespace::shared();
//! ns.run(pod("web", "echo $GREETING >/tmp/said; sleep 999").main(json!({"env": [{"name": "GREETING", "value": "hi"}]})));
//! ns.until("web", "test -s /tmp/said");
//! assert_eq!(ns.exec("web", "cat /tmp/said"), "hi");
//! ```
//!
//! A test that breaks or reconfigures the node starts its own: `Sandbox::builder().start()`, then
//! `.namespace()`.

mod api;
mod command;
mod history;
mod image;
mod manifest;
mod namespace;
mod parts;
mod report;
mod sandbox;
mod start;
mod status;
mod turns;
mod wait;

pub use api::{Api, block_on};
pub use command::{Outcome, Run, binary, plimsoll};
pub use history::History;
pub use image::Image;
pub use manifest::{BUSYBOX, IDLE, Manifest, PAUSE, container, idle_pod, object, one_shot, pod};
pub use namespace::Namespace;
pub use parts::Agent;
pub use sandbox::{NODE, NODE_IP, Sandbox};
pub use serde_json::{Value, json};
pub use start::Builder;
pub use status::Status;
pub use turns::Slot;
pub use wait::{DEADLINE, eventually, eventually_within};

/// Whether tests that have a long form should run it.
pub fn long() -> bool {
    match std::env::var("PLIMSOLL_TEST_LONG").as_deref() {
        Ok("1") => true,
        Ok("" | "0") | Err(_) => false,
        Ok(other) => panic!("PLIMSOLL_TEST_LONG is {other:?}, not 0 or 1"),
    }
}

/// The parts for which upstream's program runs, as `--upstream` takes them.
fn upstream_parts() -> Option<String> {
    std::env::var("PLIMSOLL_TEST_UPSTREAM")
        .ok()
        .filter(|parts| !parts.is_empty())
}
