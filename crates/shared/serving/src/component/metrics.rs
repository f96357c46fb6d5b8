//! The metrics that every component has, under upstream's names.

use plimsoll_base::{
    process_metrics::{ProcessMetric, ProcessUsage},
    prometheus::{Encoder, Family, labels},
};

const LEADER_STATUS: Family = Family::gauge(
    "leader_election_master_status",
    "1 for the leader, and 0 for a follower.",
);
const PROCESS_METRICS: &[(ProcessMetric, &str)] = &[
    (
        ProcessMetric::CpuTime,
        "The CPU time that this process has used.",
    ),
    (
        ProcessMetric::ResidentMemory,
        "The resident memory of this process.",
    ),
];

/// Writes whether this process leads the election called `name`.
pub fn write_leader_status(out: &mut Encoder, name: &str, is_leader: bool) {
    let name = labels(&[("name", name)]);
    out.single(LEADER_STATUS, &[&name], u8::from(is_leader));
}

pub(super) fn write_process_metrics(out: &mut Encoder) {
    ProcessUsage::read().write(out, PROCESS_METRICS);
}
