//! The metrics that every component has, under upstream's names.

use std::time::Duration;

use plimsoll_base::prometheus::{Encoder, Family, labels};
use rustix::time::{ClockId, clock_gettime};

const LEADER_STATUS: Family = Family::gauge(
    "leader_election_master_status",
    "1 for the leader, and 0 for a follower.",
);
const CPU_SECONDS: Family = Family::counter(
    "process_cpu_seconds_total",
    "The CPU time that this process has used.",
);
const RESIDENT_BYTES: Family = Family::gauge(
    "process_resident_memory_bytes",
    "The resident memory of this process.",
);

/// Writes whether this process leads the election called `name`.
pub fn write_leader_status(out: &mut Encoder, name: &str, is_leader: bool) {
    let name = labels(&[("name", name)]);
    out.single(LEADER_STATUS, &[&name], u8::from(is_leader));
}

pub(super) fn write_process_metrics(out: &mut Encoder) {
    let cpu = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    out.single(CPU_SECONDS, &[], cpu.as_secs_f64());
    if let Some(bytes) = resident_bytes() {
        out.single(RESIDENT_BYTES, &[], bytes);
    }
}

fn resident_bytes() -> Option<usize> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
