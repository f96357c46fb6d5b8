//! Startup, readiness and liveness probes.
//!
//! Each probe of each container has a [`worker`], which is a task with one [`attempt`] in flight at
//! a time. The [`schedule`] says when attempts are due. The other files are the HTTP, TLS and TCP
//! client of probes, which `httpGet` hooks use too.

mod attempt;
mod dial;
mod error;
pub mod http;
mod lookup;
#[cfg(test)]
mod network_tests;
mod schedule;
mod tls;
mod url;
mod worker;
mod write_first;

pub use self::{
    error::ProbeError,
    worker::{ProbeKind, ProbeWorker},
};
