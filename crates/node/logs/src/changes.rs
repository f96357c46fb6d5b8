//! Waits for the next change to a file or a directory, through one inotify instance.
//!
//! Every watch fires once. A busy file therefore costs nothing between one look at it and the next.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;

use futures::StreamExt;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use tokio::sync::watch;

/// How often we look when the kernel gives us no watch.
const WITHOUT_WATCH: Duration = Duration::from_secs(1);

struct Waiters {
    watches: Watches,
    senders: HashMap<WatchDescriptor, watch::Sender<()>>,
}

type Shared = Arc<Mutex<Waiters>>;

thread_local! {
    // The task that reads the events owns the instance, so it ends with its runtime. The agent has
    // one such thread.
    static INSTANCE: RefCell<Weak<Mutex<Waiters>>> = const { RefCell::new(Weak::new()) };
}

fn lock(waiters: &Shared) -> MutexGuard<'_, Waiters> {
    waiters.lock().unwrap_or_else(PoisonError::into_inner)
}

fn instance() -> io::Result<Shared> {
    if let Some(waiters) = INSTANCE.with_borrow(Weak::upgrade) {
        return Ok(waiters);
    }
    let mut events = Inotify::init()?.into_event_stream([0; 1024])?;
    let waiters = Arc::new(Mutex::new(Waiters {
        watches: events.watches(),
        senders: HashMap::new(),
    }));
    INSTANCE.set(Arc::downgrade(&waiters));
    let owned = waiters.clone();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            // Dropping a sender is what wakes its waiters.
            match event {
                Ok(event) if !event.mask.contains(EventMask::Q_OVERFLOW) => {
                    drop(lock(&owned).senders.remove(&event.wd))
                }
                _ => lock(&owned).senders.clear(),
            }
        }
    });
    Ok(waiters)
}

/// A change that is yet to come. Ask for it first, then look at the file, then wait: that way none
/// is missed.
pub(crate) struct Change(Option<(Shared, WatchDescriptor, watch::Receiver<()>)>);

impl Change {
    /// The file is written to, renamed or deleted.
    pub fn to_file(path: &Path) -> Self {
        Self::new(
            path,
            WatchMask::MODIFY | WatchMask::ATTRIB | WatchMask::MOVE_SELF,
        )
    }

    pub fn to_open_file(file: &File) -> Self {
        Self::to_file(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))
    }

    /// A file appears in the directory.
    pub fn to_directory(path: &Path) -> Self {
        Self::new(path, WatchMask::CREATE | WatchMask::MOVED_TO)
    }

    fn new(path: &Path, mask: WatchMask) -> Self {
        let watch = instance().and_then(|shared| {
            let mut waiters = lock(&shared);
            let descriptor = waiters.watches.add(path, mask | WatchMask::ONESHOT)?;
            let receiver = waiters
                .senders
                .entry(descriptor.clone())
                .or_default()
                .subscribe();
            Ok((shared.clone(), descriptor, receiver))
        });
        if let Some(error) = watch
            .as_ref()
            .err()
            .filter(|error| error.kind() != io::ErrorKind::NotFound)
        {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "can't watch logs, so looking every second (see fs.inotify.*): {error}"
                )
            });
        }
        Self(watch.ok())
    }

    pub async fn wait(mut self) {
        match &mut self.0 {
            Some((_, _, receiver)) => drop(receiver.changed().await),
            None => tokio::time::sleep(WITHOUT_WATCH).await,
        }
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let Some((shared, descriptor, receiver)) = self.0.take() else {
            return;
        };
        drop(receiver);
        let mut waiters = lock(&shared);
        if waiters
            .senders
            .get(&descriptor)
            .is_some_and(watch::Sender::is_closed)
        {
            waiters.senders.remove(&descriptor);
            // It fails if the watch has just fired, and then it is gone anyway.
            let _ = waiters.watches.remove(descriptor);
        }
    }
}
