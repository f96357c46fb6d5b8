//! Whether the node is short of memory, disk or process IDs, by its hard eviction thresholds.

use plimsoll_node_host::machine;

use crate::context::Context;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    pub memory: bool,
    pub disk: bool,
    pub pids: bool,
}

pub fn measure(context: &Context) -> Pressure {
    let short = |signal: &str, measure: &dyn Fn() -> Option<(u64, u64)>| {
        let threshold = context.settings.eviction_hard.get(signal);
        threshold.is_some_and(|threshold| measure().is_some_and(|(left, all)| (left as i64) < threshold.of(all as i64)))
    };
    let disk = || machine::filesystem(&context.paths.root).ok();
    let number = |file: &str, after: &str| -> Option<u64> {
        std::fs::read_to_string(file).ok()?.split_once(after)?.1.split_whitespace().next()?.parse().ok()
    };
    let memory = context.facts.borrow().capacity.memory as u64;
    Pressure {
        memory: short("memory.available", &|| Some((number("/proc/meminfo", "MemAvailable:")? << 10, memory))),
        disk: short("nodefs.available", &|| disk().map(|disk| (disk.available_bytes, disk.capacity_bytes)))
            || short("nodefs.inodesFree", &|| disk().map(|disk| (disk.free_inodes, disk.inodes))),
        pids: short("pid.available", &|| {
            let limit = machine::pid_limit().ok()?;
            Some((limit.saturating_sub(number("/proc/loadavg", "/")?), limit))
        }),
    }
}
