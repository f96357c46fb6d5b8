//! The kernel's notifications that the pods' cgroup is running out of memory. A notification only
//! prompts a new reading of the signals.

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use plimsoll_node_host::cgroups::Version;
use plimsoll_node_stats::Cgroup;
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::{Interest, unix::AsyncFd};

/// A subscription to one cgroup's memory notifications.
pub struct MemoryNotifier {
    /// An eventfd on cgroup v1, and the cgroup's file of events on v2.
    file: File,
    version: Version,
}

impl MemoryNotifier {
    /// Subscribes to reclaim in the cgroup, and on v1 also to its usage passing one of `marks`. It
    /// blocks.
    pub fn open(cgroup: &Cgroup, marks: &[u64]) -> io::Result<Self> {
        let folder = cgroup.folder("memory").ok_or(io::ErrorKind::NotFound)?;
        let version = cgroup.version();
        let file = match version {
            Version::V1 => register(&folder, marks)?,
            // `memory.events` would also count pods that reach their own limits.
            Version::V2 => File::open(folder.join("memory.events.local"))?,
        };
        Ok(Self { file, version })
    }

    /// Returns once there has been a notification since the last call.
    pub async fn next(&self) -> io::Result<()> {
        let interest = if self.version == Version::V1 {
            Interest::READABLE
        } else {
            Interest::PRIORITY
        };
        // The file is registered only during the wait, since a cgroup under reclaim sends hundreds
        // of notifications a second.
        // SAFETY: the descriptor is borrowed, so it stays open and the same for as long as it is
        // registered.
        let waiting = unsafe { AsyncFd::register_with_interest(self.file.as_fd(), interest) }?;
        drop(waiting.ready(interest).await?);
        let mut buffer = [0; 256];
        match self.version {
            Version::V1 => rustix::io::read(&self.file, &mut buffer)?,
            Version::V2 => rustix::io::pread(&self.file, &mut buffer, 0)?,
        };
        Ok(())
    }
}

fn register(folder: &Path, marks: &[u64]) -> io::Result<File> {
    let event = File::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let subscribe = |file: &str, argument: &str| {
        let file = File::open(folder.join(file))?;
        let request = format!("{} {} {argument}", event.as_raw_fd(), file.as_raw_fd());
        fs::write(folder.join("cgroup.event_control"), request)
    };
    // Usage stays constant while a pod grows at the cost of cache, so reclaim is watched as well.
    subscribe("memory.pressure_level", "low,local")?;
    for mark in marks {
        subscribe("memory.usage_in_bytes", &mark.to_string())?;
    }
    Ok(event)
}
