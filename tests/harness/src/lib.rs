//! What the end-to-end tests and the twins share: sandboxes, namespaces, short ways to write and
//! read objects, and ways to wait.
//!
//! ```text
//! let ns = Namespace::shared();
//! let env = json!({"env": [{"name": "GREETING", "value": "hi"}]});
//! ns.run(pod("web", "echo $GREETING >/tmp/said; sleep 999").main(env));
//! ns.until("web", "test -s /tmp/said");
//! assert_eq!(ns.exec("web", "cat /tmp/said"), "hi");
//! ```
//!
//! A sandbox costs about six seconds of CPU to start, so a test takes the first of these that
//! serves it:
//!
//! | The test | Uses |
//! |---|---|
//! | Keeps to its own namespace | [`Namespace::shared`] |
//! | Breaks the node, and repairs it | [`with_exclusive_sandbox`] |
//! | Needs a special sandbox, as others do | [`scenarios!`] |
//! | Needs a sandbox like no other's | [`Sandbox::builder`] |
//!
//! In every sandbox the API server validates our parts' writes strictly: see [`validation`].

// A failure here is meant to fail the test that called.
#![allow(clippy::unwrap_used)]

mod api;
mod background;
mod binary;
mod command;
mod exclusive;
mod history;
mod image;
mod manifest;
mod namespace;
mod object;
mod parts;
mod report;
mod sandbox;
pub mod scenarios;
mod shared;
mod slots;
mod start;
mod tools;
pub mod validation;
mod wait;

pub use api::{Api, block_on};
pub use background::Background;
pub use binary::{binary, plimsoll};
pub use command::{Outcome, Run};
pub use exclusive::with_exclusive_sandbox;
pub use history::History;
pub use image::Image;
pub use manifest::{BUSYBOX, IDLE, Manifest, PAUSE, container, idle_pod, object, one_shot, pod};
pub use namespace::Namespace;
pub use object::ObjectExt;
pub use parts::Agent;
pub use sandbox::{NODE, NODE_IP, Sandbox};
pub use scenarios::{Fixture, StaticSandbox};
pub use serde_json::{Value, json};
pub use slots::Slot;
pub use start::Builder;
pub use tools::{ToolsFolder, installed_tools};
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
