//! Watches a running container for OOM kills, which the runtime reports only if the container dies.

use std::{fs::File, os::fd::AsRawFd, os::unix::fs::FileExt, time::Duration};

use plimsoll_base::task::blocking;
use plimsoll_node_host::cgroups::Version;
use rustix::event::{EventfdFlags, eventfd};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::sleep,
};

use crate::Cgroup;

/// The delay before each reading. The kernel keeps count, so nothing is missed. The delay keeps the
/// set-up out of a pod's start, lets a container that was killed whole exit first, and bounds the
/// work for a container that is always at its limit.
const READ_DELAY: Duration = Duration::from_secs(1);

/// Calls `report` with the number of new OOM kills in the container `id` of `pod`, until the future
/// is dropped or the container is gone.
///
/// If the container was `adopted` from an earlier agent, the kills before now aren't reported
/// again.
pub async fn watch(pod: Cgroup, id: String, adopted: bool, report: impl Fn(u64)) -> Option<()> {
    sleep(READ_DELAY).await;
    let subscribe = move || {
        let cgroup = pod.container(&id)?;
        Some((subscribe(&cgroup)?, cgroup))
    };
    let (file, cgroup) = blocking(subscribe).await?;
    let interest = if cgroup.version() == Version::V2 {
        Interest::PRIORITY
    } else {
        Interest::READABLE
    };
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is
    // registered.
    let notifications = unsafe { AsyncFd::register_with_interest(file, interest) }.ok()?;
    // The count that has been reported so far. For an adopted container, the first reading sets it.
    let mut known = (!adopted).then_some(0);
    loop {
        let cgroup_to_read = cgroup.clone();
        let read = move || {
            cgroup_to_read
                .any_process()
                .and_then(|_| cgroup_to_read.oom_kills())
        };
        let kills = blocking(read).await?;
        if let Some(before) = known.replace(kills)
            && kills > before
        {
            report(kills - before);
        }
        notifications.ready(interest).await.ok()?.clear_ready();
        // Reading the file re-arms the notification. On v1 it comes just before the kill.
        let _ = match cgroup.version() {
            Version::V1 => {
                rustix::io::read(notifications.get_ref(), &mut [0; 8]).map_err(Into::into)
            }
            Version::V2 => notifications.get_ref().read_at(&mut [0; 8], 0),
        };
        sleep(READ_DELAY).await;
    }
}

/// Opens the file through which the kernel signals the cgroup's OOM events.
fn subscribe(cgroup: &Cgroup) -> Option<File> {
    let folder = cgroup.folder("memory")?;
    let subscribed = match cgroup.version() {
        Version::V2 => File::open(folder.join("memory.events")),
        Version::V1 => File::open(folder.join("memory.oom_control")).and_then(|control| {
            let notifications = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let request = format!("{} {}", notifications.as_raw_fd(), control.as_raw_fd());
            std::fs::write(folder.join("cgroup.event_control"), request)
                .map(|()| notifications.into())
        }),
    };
    if let Some(error) = subscribed.as_ref().err().filter(|_| folder.exists()) {
        tracing::warn!("can't watch containers for out-of-memory kills: {error}");
    }
    subscribed.ok()
}
