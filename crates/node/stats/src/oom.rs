//! Learns from the kernel that it has killed a process of a container that lives on.

use std::{fs::File, os::fd::AsRawFd, os::unix::fs::FileExt, time::Duration};

use plimsoll_node_host::cgroups::Version;
use rustix::event::{EventfdFlags, eventfd};
use tokio::{
    io::{Interest, unix::AsyncFd},
    task::spawn_blocking,
    time::sleep,
};

use crate::Cgroup;

/// The kernel keeps count, so nothing is missed by looking this much later. That keeps the set-up
/// out of a pod's start, lets a container that was killed whole end first, and bounds the work for
/// one that is always at its limit.
const SETTLE: Duration = Duration::from_secs(1);

/// Calls `report` with the number of new kills in container `id` of `pod`, until dropped. An
/// `adopted` container's earlier kills were an earlier agent's to report.
pub async fn watch(pod: Cgroup, id: String, adopted: bool, report: impl Fn(u64)) -> Option<()> {
    sleep(SETTLE).await;
    let subscribe = move || {
        pod.container(&id)
            .and_then(|group| Some((subscribe(&group)?, group)))
    };
    let (file, group) = spawn_blocking(subscribe).await.ok()??;
    let interest = if group.version() == Version::V2 {
        Interest::PRIORITY
    } else {
        Interest::READABLE
    };
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is
    // registered.
    let notices = unsafe { AsyncFd::register_with_interest(file, interest) }.ok()?;
    let mut known = (!adopted).then_some(0);
    loop {
        let looked = group.clone();
        let kills = spawn_blocking(move || looked.any_process().and_then(|_| looked.oom_kills()))
            .await
            .ok()??;
        if let Some(new @ 1..) = known
            .replace(kills)
            .map(|known| kills.saturating_sub(known))
        {
            report(new);
        }
        notices.ready(interest).await.ok()?.clear_ready();
        // Reading asks for the next notice. v1's comes just before the kill.
        let _ = match group.version() {
            Version::V1 => rustix::io::read(notices.get_ref(), &mut [0; 8]).map_err(Into::into),
            Version::V2 => notices.get_ref().read_at(&mut [0; 8], 0),
        };
        sleep(SETTLE).await;
    }
}

fn subscribe(group: &Cgroup) -> Option<File> {
    let folder = group.folder("memory")?;
    let subscribed = match group.version() {
        Version::V2 => File::open(folder.join("memory.events")),
        Version::V1 => File::open(folder.join("memory.oom_control")).and_then(|control| {
            let notices = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let request = format!("{} {}", notices.as_raw_fd(), control.as_raw_fd());
            std::fs::write(folder.join("cgroup.event_control"), request).map(|()| notices.into())
        }),
    };
    if let Some(error) = subscribed.as_ref().err().filter(|_| folder.exists()) {
        tracing::warn!("can't watch containers for out-of-memory kills: {error}");
    }
    subscribed.ok()
}
