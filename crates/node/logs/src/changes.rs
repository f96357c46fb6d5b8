//! Waits for the next change to a file or a directory, through one inotify instance.
//!
//! Every watch fires only once, so a busy file costs nothing until its reader asks again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

use futures::StreamExt;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use plimsoll_base::lock;
use tokio::sync::watch;

/// How often to poll if the kernel refuses a watch.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The inotify instance, with a channel for each of its watches.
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

/// A watch for one change. To miss none, create the watch first, then read the file, then wait.
pub(crate) struct ChangeWatch(Option<Subscription>);

struct Subscription {
    waiters: Shared,
    descriptor: WatchDescriptor,
    receiver: watch::Receiver<()>,
}

impl ChangeWatch {
    /// Fires when the file is written to, renamed or deleted.
    pub fn on_file(path: &Path) -> Self {
        Self::new(
            path,
            WatchMask::MODIFY | WatchMask::ATTRIB | WatchMask::MOVE_SELF,
        )
    }

    pub fn on_open_file(file: &File) -> Self {
        Self::on_file(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))
    }

    /// Fires when a file appears in the directory.
    pub fn on_directory(path: &Path) -> Self {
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
            Ok(Subscription {
                waiters: shared.clone(),
                descriptor,
                receiver,
            })
        });
        if let Err(error) = &watch
            && error.kind() != io::ErrorKind::NotFound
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
            Some(subscription) => drop(subscription.receiver.changed().await),
            None => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}

impl Drop for ChangeWatch {
    fn drop(&mut self) {
        let Some(Subscription {
            waiters,
            descriptor,
            receiver,
        }) = self.0.take()
        else {
            return;
        };
        drop(receiver);
        let mut waiters = lock(&waiters);
        if waiters
            .senders
            .get(&descriptor)
            .is_some_and(watch::Sender::is_closed)
        {
            waiters.senders.remove(&descriptor);
            // This fails if the watch has just fired, and then it is gone anyway.
            let _ = waiters.watches.remove(descriptor);
        }
    }
}
