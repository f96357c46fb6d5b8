//! Faults that kubelet doesn't get through, or reports in other words.

mod extremes;
mod files;
mod outage;
mod probes;
mod restart;
mod runtime;
mod status;
mod stuck;
mod takeover;
mod volumes;
