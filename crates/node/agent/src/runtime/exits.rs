//! Learns of a container's exit from the kernel, which works with every version of every runtime
//! and costs nothing until then.

use std::{collections::BTreeMap, os::fd::OwnedFd, path::Path};

use plimsoll_base::files;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::{Interest, unix::AsyncFd};

/// A shorter ID could be part of another cgroup's name by chance.
const SHORTEST_ID: usize = 32;

/// The PID in a verbose status, as containerd and CRI-O give it.
pub fn pid_in(info: &BTreeMap<String, String>) -> Option<i32> {
    #[derive(serde::Deserialize)]
    struct Info {
        pid: i32,
    }
    serde_json::from_str::<Info>(info.get("info")?)
        .ok()
        .map(|info| info.pid)
        .filter(|pid| *pid > 0)
}

/// Returns once the sandbox or container `id` may have ended, which is at once where there is no
/// process to wait for.
pub async fn may_have_ended(id: &str, pid: Option<i32>) {
    if let Some(process) = pid.and_then(|pid| open(id, pid)) {
        let _ = process.readable().await;
    }
}

/// Kills what is left in the cgroup of a sandbox or container that the runtime calls ended. A start
/// that was cut short can leave a process there, and containerd then refuses to remove the
/// container until that has exited.
pub fn kill_strays(id: &str) {
    let pids = files::names(Path::new("/proc"))
        .into_iter()
        .filter_map(|name| name.parse().ok());
    for process in pids.filter_map(|pid| process(id, pid)) {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }
}

/// Whether this is a sandbox's pause process. For a runtime with virtual machines, it is one of
/// many threads.
pub fn is_pause(id: &str, pid: i32) -> bool {
    process(id, pid).is_some() && files::names(Path::new(&format!("/proc/{pid}/task"))).len() == 1
}

/// The process, if it is in the cgroup of `id`.
fn process(id: &str, pid: i32) -> Option<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    // The number may have been reused, be of another PID namespace, or be a virtual machine's.
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (id.len() >= SHORTEST_ID && cgroups.contains(id)).then_some(process)
}

fn open(id: &str, pid: i32) -> Option<AsyncFd<OwnedFd>> {
    let process = process(id, pid)?;
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is
    // registered.
    unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }.ok()
}
