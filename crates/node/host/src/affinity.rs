//! Which CPUs the host's own processes run on.

use std::path::Path;

use plimsoll_model::CpuSet;
use rustix::thread::{self, Pid, sched_setaffinity};
use zbus::Variant;

use crate::systemd::bus::{self, SYSTEMD};
use crate::{Error, files};

/// Everything that systemd runs but pods and virtual machines.
const UNITS: [&str; 3] = ["init.scope", "system.slice", "user.slice"];
/// The kernel gives its first PID namespace this number on every machine.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// False in a sandbox or a container, where the kernel's settings are someone else's.
pub fn in_host_pid_namespace() -> bool {
    std::fs::read_link("/proc/self/ns/pid")
        .is_ok_and(|namespace| namespace == Path::new(FIRST_PID_NAMESPACE))
}

/// Keeps systemd and its services on `cpus` until the next boot. On cgroup v1 it reaches only the
/// services that start later.
pub async fn confine_system(cpus: &CpuSet) -> Result<(), Error> {
    if !Path::new("/run/systemd/system").is_dir() {
        return Err(Error::NoSystemd);
    }
    if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        return set(1, cpus);
    }
    let (connection, until_reboot) = (bus::connect().await?, true);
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

/// Sets the affinity of all threads of a process. Its cgroup still bounds it.
pub fn set(process: i32, cpus: &CpuSet) -> Result<(), Error> {
    let (mut mask, folder) = (thread::CpuSet::new(), format!("/proc/{process}/task"));
    cpus.iter()
        .map(|cpu| cpu as usize)
        .filter(|cpu| *cpu < thread::CpuSet::MAX_CPU)
        .for_each(|cpu| mask.set(cpu));
    // The second round catches the threads that were born during the first.
    for thread in (0..2)
        .flat_map(|_| files::folders(&folder))
        .filter_map(|name| Pid::from_raw(name.parse().ok()?))
    {
        match sched_setaffinity(Some(thread), &mask) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => {}
            Err(error) => return Err(Error::file("set the affinity of", &folder)(error.into())),
        }
    }
    Ok(())
}

/// A set as systemd takes it: a bit for each member, the lowest first.
pub(crate) fn mask(members: &CpuSet) -> Vec<u8> {
    let mut mask = vec![
        0;
        members
            .iter()
            .last()
            .map_or(0, |last| last as usize / 8 + 1)
    ];
    members
        .iter()
        .for_each(|member| mask[member as usize / 8] |= 1 << (member % 8));
    mask
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_starts_at_the_lowest_bit() {
        assert_eq!(super::mask(&"0-1,9".parse().unwrap()), [0b11, 0b10]);
    }
}
