//! The way from a node's parts to an API server that works. It passes TCP on, so TLS stays end to end.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use plimsoll_api::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::cluster::{API_PORT, BALANCER_PORT, LOOPBACK, url};
use crate::credentials;
use crate::layout::Layout;
use crate::objects::shared::Known;

/// Two failed probes end a server's connections within 5 seconds, which leaves a leader time to renew elsewhere.
const PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const FAILURES: u32 = 2;
/// How long a new connection waits for a server.
const PATIENCE: Duration = Duration::from_secs(6);

pub struct Balancer(watch::Receiver<Option<IpAddr>>);

struct Server {
    address: IpAddr,
    probe: Option<Client>,
    /// Failed probes in a row. One that isn't probed counts as failed.
    failures: u32,
    /// Each connection holds a receiver, and ends when it changes.
    cut: watch::Sender<()>,
}

struct State {
    /// In order of preference.
    servers: RefCell<Vec<Server>>,
    current: watch::Sender<Option<IpAddr>>,
    suspicion: Notify,
}

impl Balancer {
    /// On a thread of its own, so that no slow disk holds up a Lease. `own` is this node's API server, if it has one.
    pub fn start(layout: &Layout, name: &str, own: Option<IpAddr>, known: watch::Receiver<Known>) -> Result<Self> {
        let listener = std::net::TcpListener::bind((LOOPBACK, BALANCER_PORT));
        let listener = listener.with_context(|| format!("cannot listen on {LOOPBACK}:{BALANCER_PORT}"))?;
        listener.set_nonblocking(true)?;
        let (layout, name, (current, shown)) = (layout.clone(), name.to_owned(), watch::channel(None));
        let serve = async move || {
            let state = Rc::new(State { servers: RefCell::default(), current, suspicion: Notify::new() });
            tokio::task::spawn_local(accept(TcpListener::from_std(listener)?, state.clone()));
            let anonymous = || credentials::client_within(&layout, credentials::ANONYMOUS, PROBE_TIMEOUT);
            let anonymous = crate::util::persist("probe the API servers", anonymous).await;
            loop {
                let order = order(&known.borrow().servers, own, &name);
                let is_well = state.look(&order, &anonymous).await;
                let _ = timeout(if is_well { PERIOD } else { PERIOD / 4 }, state.suspicion.notified()).await;
            }
        };
        std::thread::Builder::new().name("balancer".into()).spawn(move || crate::util::block_on::<()>(serve()))?;
        Ok(Self(shown))
    }

    pub fn current(&self) -> Option<IpAddr> {
        *self.0.borrow()
    }
}

/// A node's own comes first. Workers spread out by their names.
fn order(servers: &[IpAddr], own: Option<IpAddr>, name: &str) -> Vec<IpAddr> {
    let mut order: Vec<_> = servers.iter().copied().filter(|&server| Some(server) != own).chain(own).collect();
    order.sort_by_key(|&server| {
        let mut hasher = DefaultHasher::new();
        (server, name).hash(&mut hasher);
        (Some(server) != own, hasher.finish())
    });
    order
}

impl State {
    /// Probes those that have connections, and all up to the first that is well, so that idle servers cost nothing.
    /// Returns whether one is well, and none in doubt.
    async fn look(&self, order: &[IpAddr], anonymous: &Client) -> bool {
        // With one server there is nothing to choose, so it is spared the probes.
        let is_alone = order.len() == 1;
        let asked: Vec<_> = {
            let mut servers = self.servers.borrow_mut();
            let mut old = std::mem::take(&mut *servers);
            let new = |address| Server { address, probe: None, failures: FAILURES, cut: watch::Sender::new(()) };
            let mut take = |address| old.iter().position(|it| it.address == address).map(|at| old.swap_remove(at));
            *servers = order.iter().map(|&address| take(address).unwrap_or_else(|| new(address))).collect();
            let first_well = servers.iter().position(|server| server.failures == 0).unwrap_or(usize::MAX);
            let ask = |(at, server): (usize, &mut Server)| {
                (server.address, server.probe.take(), at <= first_well || server.cut.receiver_count() > 0)
            };
            servers.iter_mut().enumerate().map(ask).collect()
        };
        let probe = async |at: usize, (address, client, is_asked): (IpAddr, Option<Client>, bool)| {
            let client = match client {
                _ if !is_asked => None,
                None => anonymous.at(&url(address, API_PORT)).await.ok(),
                kept => kept,
            };
            let is_well = is_alone || async { client.as_ref()?.get_text("/readyz").await.ok() }.await.is_some();
            self.note(at, client.filter(|_| is_well), is_asked);
        };
        join_all(asked.into_iter().enumerate().map(|(at, asked)| probe(at, asked))).await;
        let servers = self.servers.borrow();
        servers.iter().any(|it| it.failures == 0)
            && servers.iter().all(|it| it.failures == 0 || it.failures >= FAILURES)
    }

    /// `probe` is the client that got an answer.
    fn note(&self, at: usize, probe: Option<Client>, was_asked: bool) {
        let mut servers = self.servers.borrow_mut();
        let failed = if was_asked { (servers[at].failures + 1).min(FAILURES) } else { FAILURES };
        (servers[at].failures, servers[at].probe) = (if probe.is_some() { 0 } else { failed }, probe);
        // With none that is well, a connection that may recover is better than none.
        let Some(best) = servers.iter().find(|server| server.failures == 0) else { return };
        if self.current.send_if_modified(|current| current.replace(best.address) != Some(best.address)) {
            tracing::info!("using the API server at {}", best.address);
        }
        servers.iter().filter(|server| server.failures >= FAILURES).for_each(|server| server.cut.send_replace(()));
    }

    async fn connect(&self) -> (TcpStream, watch::Receiver<()>) {
        let mut changes = self.current.subscribe();
        loop {
            let current = *changes.borrow_and_update();
            let chosen = {
                let servers = self.servers.borrow();
                let chosen = servers.iter().find(|server| Some(server.address) == current).or(servers.first());
                chosen.map(|server| (server.address, server.cut.subscribe()))
            };
            let attempt = async {
                if let Some((address, cut)) = chosen
                    && let Ok(stream) = TcpStream::connect((address, API_PORT)).await
                {
                    return Some((stream, cut));
                }
                self.suspicion.notify_one();
                sleep(Duration::from_millis(250)).await;
                None
            };
            tokio::select! {
                outcome = attempt => if let Some(connected) = outcome {
                    return connected;
                },
                _ = changes.changed() => {}
            }
        }
    }
}

async fn accept(listener: TcpListener, state: Rc<State>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::task::spawn_local(relay(client, state.clone()))),
            // Out of descriptors, most likely: give connections time to end.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn relay(client: TcpStream, state: Rc<State>) {
    let Ok((server, mut cut)) = timeout(PATIENCE, state.connect()).await else { return };
    tokio::select! {
        _ = crate::util::splice(client, server) => {}
        _ = cut.changed() => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_prefers_its_own_and_workers_spread_out() {
        let servers: Vec<IpAddr> = (1..=3).map(|last| [192, 0, 2, last].into()).collect();
        assert_eq!(order(&servers, Some(servers[2]), "a")[0], servers[2]);
        assert_eq!(order(&servers[..1], Some(servers[2]), "a"), [servers[2], servers[0]]);
        for server in &servers {
            let share = (0..300).filter(|number| order(&servers, None, &format!("w{number}"))[0] == *server).count();
            assert!((70..130).contains(&share), "{share}");
        }
    }
}
