//! Passing TCP on, at a bounded cost to callers whom we can't tell apart.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::task::AbortHandle;
use tokio::time::Instant;

const BUFFER_BYTES: usize = 64 << 10;
/// The time that a new connection has to get its first answers, before it is compared with the
/// others.
const GRACE: Duration = Duration::from_secs(2);

/// Passes bytes both ways, until both ends have finished. `answered` counts those from the server.
pub async fn splice(
    mut client: TcpStream,
    mut server: TcpStream,
    answered: &AtomicU64,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let asked = AtomicU64::new(0);
    tokio::try_join!(
        pass(from_client, to_server, &asked),
        pass(from_server, to_client, answered)
    )
    .map(drop)
}

/// A connection holds a buffer only while it has bytes under way, so an idle one costs next to
/// nothing.
async fn pass(from: ReadHalf<'_>, mut to: WriteHalf<'_>, count: &AtomicU64) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        match from.try_read_buf(&mut buffer) {
            Ok(0) => return to.shutdown().await,
            Ok(size) => {
                count.fetch_add(size as u64, Ordering::Relaxed);
                to.write_all(&buffer).await?;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

/// A bounded set of connections on this thread.
///
/// To refuse newcomers when it is full would let any local user lock the node's parts out. Instead
/// it ends the connection that the server has told least, since a caller without credentials gets
/// only short answers.
pub struct Relays {
    most: usize,
    open: RefCell<Vec<Weak<Relay>>>,
}

pub struct Relay {
    pub answered: AtomicU64,
    opened: Instant,
    task: Cell<Option<AbortHandle>>,
}

impl Relays {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            open: RefCell::default(),
        }
    }

    /// Runs a connection's work as a local task.
    pub fn spawn<F: Future<Output = ()> + 'static>(&self, work: impl FnOnce(Rc<Relay>) -> F) {
        let mut open = self.open.borrow_mut();
        open.retain(|relay| relay.strong_count() > 0);
        if open.len() >= self.most {
            tracing::warn!(
                "{} connections are open at the balancer: ending the one that is least used",
                self.most
            );
            let worth = |relay: &Weak<Relay>| {
                let relay = relay.upgrade()?;
                Some((
                    relay.opened.elapsed() < GRACE,
                    relay.answered.load(Ordering::Relaxed),
                    relay.opened,
                ))
            };
            // In a flood of new ones, the oldest of those goes. Else the flood would push out all
            // that are older.
            let is_new = |relay: &Weak<Relay>| worth(relay).is_some_and(|(is_new, ..)| is_new);
            let is_flood = open.iter().filter(|relay| is_new(relay)).count() > self.most / 2;
            let candidates = open
                .iter()
                .enumerate()
                .filter(|(_, relay)| !is_flood || is_new(relay));
            let least = candidates
                .min_by_key(|(_, relay)| worth(relay))
                .map(|(at, _)| at);
            if let Some(task) = least.and_then(|at| open.swap_remove(at).upgrade()?.task.take()) {
                task.abort();
            }
        }
        let relay = Rc::new(Relay {
            answered: AtomicU64::new(0),
            opened: Instant::now(),
            task: Cell::new(None),
        });
        relay.task.set(Some(
            tokio::task::spawn_local(work(relay.clone())).abort_handle(),
        ));
        open.push(Rc::downgrade(&relay));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn strangers_push_out_only_each_other() {
        let test = async {
            let relays = Relays::new(8);
            let open = |answered: u64| {
                let mut handle = Weak::new();
                relays.spawn(|relay| {
                    relay.answered.store(answered, Ordering::Relaxed);
                    handle = Rc::downgrade(&relay);
                    async move {
                        let _kept = relay;
                        std::future::pending().await
                    }
                });
                handle
            };
            let alive =
                |all: &[Weak<Relay>]| all.iter().filter(|relay| relay.strong_count() > 0).count();
            let parts = [open(50_000), open(90_000)];
            tokio::time::sleep(GRACE).await;
            let strangers: Vec<_> = (0..1000).map(|_| open(2000)).collect();
            tokio::time::sleep(GRACE).await;
            let newcomers = [open(0), open(0)];
            tokio::time::sleep(GRACE).await;
            assert_eq!(
                (alive(&parts), alive(&strangers), alive(&newcomers)),
                (2, 4, 2)
            );
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
