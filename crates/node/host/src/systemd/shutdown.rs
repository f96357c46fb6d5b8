//! Delays the host's shutdown through logind, so that pods can terminate gracefully first.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use plimsoll_base::task::blocking;
use plimsoll_base::{Backoff, lock};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use zbus::{Connection, OwnedFd};

use super::bus::{self, LOGIND, SYSTEMD};
use crate::Error;

/// This is kubelet's name for the file, so that a node never has two that disagree.
const DROP_IN: &str = "/etc/systemd/logind.conf.d/99-kubelet.conf";

const RECONNECT_BACKOFF: Backoff =
    Backoff::without_jitter(Duration::from_millis(250), Duration::from_secs(64));

/// A delay inhibitor lock on shutdown, which is kept through restarts of the bus and of logind.
/// Dropping it releases the lock.
pub struct Inhibitor {
    granted: Arc<Mutex<Granted>>,
    changes: mpsc::UnboundedReceiver<bool>,
    task: JoinHandle<()>,
}

/// What logind has granted.
#[derive(Default)]
struct Granted {
    /// The lock lasts as long as this descriptor is open.
    lock: Option<OwnedFd>,
    delay: Option<Duration>,
}

impl Inhibitor {
    /// Asks logind to delay each shutdown by `delay`. It works in the background: while logind is
    /// unavailable, it warns once and keeps trying.
    pub fn start(delay: Duration) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let granted = Arc::<Mutex<Granted>>::default();
        let task = LockTask {
            wanted: delay,
            granted: granted.clone(),
            changes: sender,
            shutting_down: false,
            failures: 0,
        };
        Self {
            granted,
            changes,
            task: tokio::spawn(task.run()),
        }
    }

    /// Waits until a shutdown begins (true) or is cancelled (false). After a cancellation the lock
    /// is taken again. Dropping the future loses no change.
    pub async fn next(&mut self) -> bool {
        match self.changes.recv().await {
            Some(shutting_down) => shutting_down,
            None => std::future::pending().await,
        }
    }

    /// How long logind will wait, which is at most what was asked for. It is `None` until the lock
    /// has been taken.
    pub fn delay(&self) -> Option<Duration> {
        lock(&self.granted).delay
    }

    /// Releases the lock, which lets the shutdown go on.
    pub fn release(&self) {
        lock(&self.granted).lock = None;
    }
}

impl Drop for Inhibitor {
    fn drop(&mut self) {
        self.task.abort();
        self.release();
    }
}

/// The background task that holds the lock and reports shutdowns.
struct LockTask {
    wanted: Duration,
    granted: Arc<Mutex<Granted>>,
    changes: mpsc::UnboundedSender<bool>,
    shutting_down: bool,
    failures: u32,
}

impl LockTask {
    async fn run(mut self) {
        loop {
            if let Err(error) = self.follow().await {
                if self.failures == 0 {
                    tracing::warn!(
                        "pods may get no warning of a shutdown until logind answers: {error}"
                    );
                }
                self.failures = self.failures.saturating_add(1);
            }
            // Even a connection that ended cleanly is followed by the shortest delay.
            let delay = RECONNECT_BACKOFF.after_failures(self.failures.saturating_add(1));
            tokio::time::sleep(delay).await;
        }
    }

    /// Follows logind until the connection ends.
    async fn follow(&mut self) -> Result<(), Error> {
        let connection = bus::connect().await?;
        let shutdowns = bus::listen(&connection, LOGIND.signal("PrepareForShutdown")).await?;
        let mut signals = futures::stream::select(
            shutdowns,
            bus::listen(&connection, LOGIND.restarts()).await?,
        );
        loop {
            // Any local user can send us a signal, and signals are lost while we reconnect. So a
            // signal only prompts us to ask logind.
            let shutting_down = LOGIND.property(&connection, "PreparingForShutdown").await?;
            if std::mem::replace(&mut self.shutting_down, shutting_down) != shutting_down {
                let _ = self.changes.send(shutting_down);
            }
            if !shutting_down {
                self.take_lock(&connection).await?;
            }
            self.failures = 0;
            if !matches!(signals.next().await, Some(Ok(_))) {
                return Ok(());
            }
        }
    }

    /// Takes a new lock before it drops the old one, and raises logind's maximum delay if need be.
    async fn take_lock(&self, connection: &Connection) -> Result<(), Error> {
        let request = ("shutdown", "plimsoll", "Pods need time to end", "delay");
        let reply = LOGIND.call(connection, "Inhibit", &request).await?;
        lock(&self.granted).lock = Some(reply.body().deserialize().map_err(Error::bus("Inhibit"))?);

        let mut allowed = allowed_delay(connection).await?;
        if allowed < self.wanted && lock(&self.granted).delay != Some(allowed) {
            match raise_delay(connection, self.wanted).await {
                Ok(raised) => allowed = raised,
                Err(error) => tracing::warn!("can't raise logind's InhibitDelayMaxSec: {error}"),
            }
            if allowed < self.wanted {
                tracing::warn!(
                    "pods get {allowed:?} at shutdown and not {:?}: see InhibitDelayMaxSec in \
                     `systemd-analyze cat-config systemd/logind.conf`",
                    self.wanted
                );
            }
        }
        lock(&self.granted).delay = Some(allowed.min(self.wanted));
        Ok(())
    }
}

async fn allowed_delay(connection: &Connection) -> Result<Duration, Error> {
    LOGIND
        .property(connection, "InhibitDelayMaxUSec")
        .await
        .map(Duration::from_micros)
}

/// Writes logind's drop-in file and has logind reload. Returns the delay that logind ends up with,
/// which another drop-in may keep lower.
async fn raise_delay(connection: &Connection, wanted: Duration) -> Result<Duration, Error> {
    let seconds = wanted.as_millis().div_ceil(1000);
    let text = format!(
        "# Written by the node agent, from its shutdown grace \
         period.\n[Login]\nInhibitDelayMaxSec={seconds}\n"
    );
    let write = move || {
        Path::new(DROP_IN)
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(DROP_IN, text)
    };
    blocking(write)
        .await
        .map_err(Error::file("write", DROP_IN))?;
    SYSTEMD
        .call(
            connection,
            "KillUnit",
            &("systemd-logind.service", "main", libc::SIGHUP),
        )
        .await?;

    // logind doesn't say when it has read its files again.
    let mut allowed = Duration::ZERO;
    let mut backoff = Backoff::without_jitter(Duration::from_millis(50), Duration::from_secs(2));
    for _ in 0..6 {
        backoff.wait().await;
        allowed = allowed_delay(connection).await?;
        if allowed >= wanted {
            break;
        }
    }
    Ok(allowed)
}
