//! The kernel's notices that the pods' cgroup is running out of memory. Each is only a hint to
//! look.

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

pub struct Notices {
    /// An eventfd on v1, and the cgroup's table of events on v2.
    file: File,
    version: Version,
}

impl Notices {
    /// Asks to be told when the cgroup has to reclaim, and on v1 when its usage passes one of
    /// `marks`. It blocks.
    pub fn open(group: &Cgroup, marks: &[u64]) -> io::Result<Self> {
        let (folder, version) = (
            group.folder("memory").ok_or(io::ErrorKind::NotFound)?,
            group.version(),
        );
        let file = match version {
            Version::V1 => register(&folder, marks)?,
            // The other table counts pods that reach their own limits too.
            Version::V2 => File::open(folder.join("memory.events.local"))?,
        };
        Ok(Self { file, version })
    }

    /// Returns once there has been a notice since the last return.
    pub async fn next(&self) -> io::Result<()> {
        let interest = if self.version == Version::V1 {
            Interest::READABLE
        } else {
            Interest::PRIORITY
        };
        // Registered only while we wait: a cgroup that reclaims gives hundreds of notices a second.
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
    let ask = |file: &str, argument: &str| {
        let file = File::open(folder.join(file))?;
        let request = format!("{} {} {argument}", event.as_raw_fd(), file.as_raw_fd());
        fs::write(folder.join("cgroup.event_control"), request)
    };
    // Usage stands still while a pod grows at the cost of cache, so reclaim is watched as well.
    ask("memory.pressure_level", "low,local")?;
    marks
        .iter()
        .try_for_each(|mark| ask("memory.usage_in_bytes", &mark.to_string()))?;
    Ok(event)
}
