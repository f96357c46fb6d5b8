//! Holds up the host's shutdown through logind, so that pods can end first.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use zbus::{Connection, OwnedFd};

use super::bus::{self, LOGIND, SYSTEMD};
use crate::{Error, files};

/// kubelet's name for it, so that a node never has two that disagree.
const DROP_IN: &str = "/etc/systemd/logind.conf.d/99-kubelet.conf";

/// A delay lock on shutdown, kept through restarts of the bus and of logind. Dropping it lets the
/// lock go.
pub struct Inhibitor {
    held: Shared,
    changes: mpsc::UnboundedReceiver<bool>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Held {
    lock: Option<OwnedFd>,
    delay: Option<Duration>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Held>>);

impl Shared {
    fn get(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inhibitor {
    /// Asks for `delay` at each shutdown. It works in the background: while logind is away it warns
    /// once, and keeps trying.
    pub fn start(delay: Duration) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let held = Shared::default();
        let keeper = Keeper {
            wanted: delay,
            held: held.clone(),
            changes: sender,
            shutting_down: false,
            failures: 0,
        };
        Self {
            held,
            changes,
            task: tokio::spawn(keeper.run()),
        }
    }

    /// Waits until a shutdown begins (true) or is called off (false), when the lock is taken again.
    /// Safe to cancel.
    pub async fn next(&mut self) -> bool {
        match self.changes.recv().await {
            Some(shutting_down) => shutting_down,
            None => std::future::pending().await,
        }
    }

    /// How long logind will wait, at most what was asked for. `None` until the lock has been taken.
    pub fn delay(&self) -> Option<Duration> {
        self.held.get().delay
    }

    /// Lets the shutdown go on.
    pub fn release(&self) {
        self.held.get().lock = None;
    }
}

impl Drop for Inhibitor {
    fn drop(&mut self) {
        self.task.abort();
        self.release();
    }
}

struct Keeper {
    wanted: Duration,
    held: Shared,
    changes: mpsc::UnboundedSender<bool>,
    shutting_down: bool,
    failures: u32,
}

impl Keeper {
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
            tokio::time::sleep(Duration::from_millis(250 << self.failures.min(8))).await;
        }
    }

    /// Follows logind until the connection ends.
    async fn follow(&mut self) -> Result<(), Error> {
        let connection = bus::connect().await?;
        let shutdowns = bus::listen(&connection, LOGIND.signal("PrepareForShutdown")).await?;
        let mut hints = futures::stream::select(
            shutdowns,
            bus::listen(&connection, LOGIND.restarts()).await?,
        );
        loop {
            // Any local user can send us a signal, and one is lost while we reconnect: so logind is
            // asked.
            let shutting_down = LOGIND.property(&connection, "PreparingForShutdown").await?;
            if std::mem::replace(&mut self.shutting_down, shutting_down) != shutting_down {
                let _ = self.changes.send(shutting_down);
            }
            if !shutting_down {
                self.take_lock(&connection).await?;
            }
            self.failures = 0;
            if !matches!(hints.next().await, Some(Ok(_))) {
                return Ok(());
            }
        }
    }

    /// The old lock goes only once the new one is held.
    async fn take_lock(&self, connection: &Connection) -> Result<(), Error> {
        let request = ("shutdown", "plimsoll", "Pods need time to end", "delay");
        let reply = LOGIND.call(connection, "Inhibit", &request).await?;
        self.held.get().lock = Some(reply.body().deserialize().map_err(Error::bus("Inhibit"))?);

        let mut allowed = allowed_delay(connection).await?;
        if allowed < self.wanted && self.held.get().delay != Some(allowed) {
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
        self.held.get().delay = Some(allowed.min(self.wanted));
        Ok(())
    }
}

async fn allowed_delay(connection: &Connection) -> Result<Duration, Error> {
    LOGIND
        .property(connection, "InhibitDelayMaxUSec")
        .await
        .map(Duration::from_micros)
}

/// Returns the delay that logind ends up with, which another drop-in may hold down.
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
    files::blocking(write)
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
    for attempt in 0..6 {
        tokio::time::sleep(Duration::from_millis(50 << attempt)).await;
        allowed = allowed_delay(connection).await?;
        if allowed >= wanted {
            break;
        }
    }
    Ok(allowed)
}
