//! Sets the CPU affinity of the host's own processes, to keep them off the CPUs that pods have.

use std::path::Path;

use plimsoll_model::CpuSet;
use rustix::thread::{self, Pid, sched_setaffinity};
use zbus::Variant;

use crate::systemd::bus::{self, SYSTEMD};
use crate::{Error, files};

/// These units hold everything that systemd runs, except pods and virtual machines.
const UNITS: [&str; 3] = ["init.scope", "system.slice", "user.slice"];
/// The kernel gives the initial PID namespace this number on every machine.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Returns false in a sandbox or a container, where the kernel's settings aren't ours to change.
pub fn in_host_pid_namespace() -> bool {
    std::fs::read_link("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace == Path::new(FIRST_PID_NAMESPACE))
}

/// Restricts systemd and its services to `cpus` until the next boot. On cgroup v1 this affects only
/// the services that start later.
pub async fn confine_system(cpus: &CpuSet) -> Result<(), Error> {
    if !Path::new("/run/systemd/system").is_dir() {
        return Err(Error::NoSystemd);
    }
    if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        return set(1, cpus);
    }
    let connection = bus::connect().await?;
    let until_reboot = true;
    for unit in UNITS {
        let properties = vec![("AllowedCPUs", Variant::from(mask(cpus)))];
        SYSTEMD
            .call(
                &connection,
                "SetUnitProperties",
                &(unit, until_reboot, properties),
            )
            .await?;
    }
    Ok(())
}

/// Sets the affinity of all threads of a process. Its cgroup's cpuset still applies.
pub fn set(process: i32, cpus: &CpuSet) -> Result<(), Error> {
    let mut mask = thread::CpuSet::new();
    for cpu in cpus.iter().map(|cpu| cpu as usize) {
        if cpu < thread::CpuSet::MAX_CPU {
            mask.set(cpu);
        }
    }
    let folder = format!("/proc/{process}/task");
    // The threads are listed twice, to catch those that were created during the first round.
    let names = (0..2).flat_map(|_| files::folders(&folder));
    for thread in names.filter_map(|name| Pid::from_raw(name.parse().ok()?)) {
        match sched_setaffinity(Some(thread), &mask) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => return Err(Error::file("set the affinity of", &folder)(error.into())),
        }
    }
    Ok(())
}

/// Encodes a set of CPUs or NUMA nodes as systemd takes it: one bit for each, the lowest first.
pub(crate) fn mask(set: &CpuSet) -> Vec<u8> {
    let length = set.iter().last().map_or(0, |last| last as usize / 8 + 1);
    let mut mask = vec![0; length];
    for id in set.iter() {
        mask[id as usize / 8] |= 1 << (id % 8);
    }
    mask
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_starts_at_the_lowest_bit() {
        assert_eq!(super::mask(&"0-1,9".parse().unwrap()), [0b11, 0b10]);
    }
}
