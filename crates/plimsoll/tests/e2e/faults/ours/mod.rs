//! Faults that kubelet doesn't get through, or reports in other words.

mod files;
mod outage;
mod probes;
mod restart;
mod runtime;
mod status;
mod takeover;
mod volumes;
