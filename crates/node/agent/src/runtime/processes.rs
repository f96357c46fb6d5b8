//! Watches and signals containers' processes through the kernel. A pidfd tells of an exit with
//! every version of every runtime, and costs nothing until then.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    ptr,
};

use plimsoll_base::files;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::{Interest, unix::AsyncFd};

/// A shorter ID could be part of another cgroup's name by chance.
const MIN_ID_LENGTH: usize = 32;

/// Returns once the sandbox or container `id` may have ended. Where there is no process to wait
/// for, it returns at once.
pub async fn wait_for_exit(id: &str, pid: Option<i32>) {
    if let Some(process) = pid.and_then(|pid| register(id, pid)) {
        let _ = process.readable().await;
    }
}

/// Kills what is left in the cgroup of a sandbox or container that the runtime calls ended. A start
/// that was cut short can leave a process there, and containerd then refuses to remove the
/// container until that has exited.
pub fn kill_strays(id: &str) {
    let names = files::names(Path::new("/proc"));
    let pids = names.iter().filter_map(|name| name.parse().ok());
    for process in pids.filter_map(|pid| open(id, pid)) {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }
}

/// Sends the signal with this `number` to the first process of the container `id`. It fails if the
/// process has ended, or if it is out of reach, as in a virtual machine.
pub fn signal(id: &str, pid: Option<i32>, number: i32) -> io::Result<()> {
    let process = pid.and_then(|pid| open(id, pid));
    let process = process.ok_or_else(|| io::Error::other("its process isn't on the node"))?;
    let (fd, no_info) = (process.as_raw_fd(), ptr::null::<libc::siginfo_t>());
    // SAFETY: the descriptor is open, and the call takes a null pointer for the signal's details.
    // rustix doesn't allow real-time signals to be sent.
    match unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, number, no_info, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether `pid` is the pause process of the sandbox `id`. A runtime that uses virtual machines
/// reports a process with many threads instead.
pub fn is_pause_process(id: &str, pid: i32) -> bool {
    open(id, pid).is_some() && files::names(Path::new(&format!("/proc/{pid}/task"))).len() == 1
}

/// Opens a pidfd of the process, if that is in the cgroup of `id`.
fn open(id: &str, pid: i32) -> Option<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    // The number may have been reused, or belong to another PID namespace or a virtual machine.
    let cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (id.len() >= MIN_ID_LENGTH && cgroups.contains(id)).then_some(process)
}

fn register(id: &str, pid: i32) -> Option<AsyncFd<OwnedFd>> {
    let process = open(id, pid)?;
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is
    // registered.
    unsafe { AsyncFd::register_with_interest(process, Interest::READABLE) }.ok()
}
