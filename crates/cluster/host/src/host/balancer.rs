//! The way from a node's parts to an API server that works. It passes TCP on, so TLS stays end to
//! end.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use plimsoll_api::Client;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::standing::{Probe, Standing};
use crate::cluster::{API_PORT, BALANCER_PORT, LOOPBACK, url};
use crate::credentials;
use crate::layout::Layout;
use crate::objects::shared::Known;
use crate::relay::{self, Relay, Relays};

const PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a new connection waits for a server.
const PATIENCE: Duration = Duration::from_secs(6);
const MOST_CONNECTIONS: u64 = 1024;

pub struct Balancer(watch::Receiver<Option<IpAddr>>);

struct Server {
    address: IpAddr,
    probe: Option<Client>,
    standing: Standing,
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
    /// On a thread of its own, so that no slow disk holds up a Lease. `own` is this node's API
    /// server, if it has one.
    pub fn start(
        layout: &Layout,
        name: &str,
        own: Option<IpAddr>,
        known: watch::Receiver<Known>,
    ) -> Result<Self> {
        let listener = std::net::TcpListener::bind((LOOPBACK, BALANCER_PORT));
        let listener =
            listener.with_context(|| format!("cannot listen on {LOOPBACK}:{BALANCER_PORT}"))?;
        listener.set_nonblocking(true)?;
        let (layout, name, (current, shown)) =
            (layout.clone(), name.to_owned(), watch::channel(None));
        let serve = async move || {
            let state = Rc::new(State {
                servers: RefCell::default(),
                current,
                suspicion: Notify::new(),
            });
            tokio::task::spawn_local(accept(TcpListener::from_std(listener)?, state.clone()));
            let anonymous =
                || credentials::client_within(&layout, credentials::ANONYMOUS, PROBE_TIMEOUT);
            let anonymous = crate::util::persist("probe the API servers", anonymous).await;
            loop {
                let order = order(&known.borrow().servers, own, &name);
                let is_well = state.look(&order, &anonymous, &layout).await;
                let _ = timeout(
                    if is_well { PERIOD } else { PERIOD / 4 },
                    state.suspicion.notified(),
                )
                .await;
            }
        };
        std::thread::Builder::new()
            .name("balancer".into())
            .spawn(move || crate::util::block_on::<()>(serve()))?;
        Ok(Self(shown))
    }

    pub fn current(&self) -> Option<IpAddr> {
        *self.0.borrow()
    }
}

/// A node's own comes first. Workers spread out by their names.
fn order(servers: &[IpAddr], own: Option<IpAddr>, name: &str) -> Vec<IpAddr> {
    let mut order: Vec<_> = servers
        .iter()
        .copied()
        .filter(|&server| Some(server) != own)
        .chain(own)
        .collect();
    order.sort_by_key(|&server| {
        let mut hasher = DefaultHasher::new();
        (server, name).hash(&mut hasher);
        (Some(server) != own, hasher.finish())
    });
    order
}

impl State {
    /// Probes those that have connections, and all up to the first that is well, so that idle
    /// servers cost nothing. Returns whether one is well, and none in doubt.
    async fn look(&self, order: &[IpAddr], anonymous: &Client, layout: &Layout) -> bool {
        // With one server there is nothing to choose, so it is spared the probes.
        let is_alone = order.len() == 1;
        let asked: Vec<_> = {
            let mut servers = self.servers.borrow_mut();
            let mut old = std::mem::take(&mut *servers);
            let new = |address| Server {
                address,
                probe: None,
                standing: Standing::unknown(),
                cut: watch::Sender::new(()),
            };
            let mut take = |address| {
                old.iter()
                    .position(|it| it.address == address)
                    .map(|at| old.swap_remove(at))
            };
            *servers = order
                .iter()
                .map(|&address| take(address).unwrap_or_else(|| new(address)))
                .collect();
            let first_well = servers
                .iter()
                .position(|server| server.standing.is_well())
                .unwrap_or(usize::MAX);
            let ask = |(at, server): (usize, &mut Server)| {
                let is_used = server.cut.receiver_count() > 0;
                let is_at_stake = is_used && !server.standing.is_well();
                (at <= first_well || is_used)
                    .then(|| (server.address, server.probe.take(), is_at_stake))
            };
            servers.iter_mut().enumerate().map(ask).collect()
        };
        let probe = async |at: usize, asked: Option<(IpAddr, Option<Client>, bool)>| {
            let Some((address, client, is_at_stake)) = asked else {
                return self.note(at, Probe::NotAsked, None);
            };
            let client = match client {
                None => anonymous.at(&url(address, API_PORT)).await.ok(),
                kept => kept,
            };
            let ready = async {
                if is_alone {
                    client
                } else {
                    if_ready(client?, address, layout).await
                }
            };
            // Only when it matters, since the server logs each connection that ends without a
            // handshake.
            let knock = || timeout(PROBE_TIMEOUT, TcpStream::connect((address, API_PORT)));
            let is_gone = async { is_at_stake && !matches!(knock().await, Ok(Ok(_))) };
            match tokio::join!(ready, is_gone) {
                (client, _) if is_alone || client.is_some() => self.note(at, Probe::Ready, client),
                (_, true) => self.note(at, Probe::Gone, None),
                (_, false) => self.note(at, Probe::NotReady, None),
            }
        };
        join_all(
            asked
                .into_iter()
                .enumerate()
                .map(|(at, asked)| probe(at, asked)),
        )
        .await;
        let servers = self.servers.borrow();
        servers.iter().any(|it| it.standing.is_well())
            && !servers.iter().any(|it| it.standing.is_in_doubt())
    }

    /// `client` is the one that got an answer.
    fn note(&self, at: usize, probe: Probe, client: Option<Client>) {
        let mut servers = self.servers.borrow_mut();
        servers[at].standing.note(probe, Instant::now());
        servers[at].probe = client;
        // With none that is well, a connection that may recover is better than none.
        let Some(best) = servers.iter().find(|server| server.standing.is_well()) else {
            return;
        };
        if self
            .current
            .send_if_modified(|current| current.replace(best.address) != Some(best.address))
        {
            tracing::info!("using the API server at {}", best.address);
        }
        for server in servers
            .iter_mut()
            .filter(|server| server.cut.receiver_count() > 0)
        {
            if server.standing.is_given_up() {
                tracing::warn!(
                    "the API server at {} isn't ready: cutting its connections",
                    server.address
                );
                // A new one, so that connections that have yet to end don't count as another cut.
                std::mem::take(&mut server.cut).send_replace(());
                server.standing.note_cut();
            }
        }
    }

    async fn connect(&self) -> (TcpStream, watch::Receiver<()>) {
        let mut changes = self.current.subscribe();
        loop {
            let current = *changes.borrow_and_update();
            let chosen = {
                let servers = self.servers.borrow();
                let chosen = servers
                    .iter()
                    .find(|server| Some(server.address) == current)
                    .or(servers.first());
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

/// The client to ask with next time, if the server is ready.
async fn if_ready(client: Client, address: IpAddr, layout: &Layout) -> Option<Client> {
    match client.get_text("/readyz").await {
        Ok(_) => Some(client),
        // The user has shut anonymous callers out altogether.
        Err(error) if error.code() == Some(401) => {
            let node = credentials::client_within(layout, "node", PROBE_TIMEOUT)
                .await
                .ok()?;
            let node = node.at(&url(address, API_PORT)).await.ok()?;
            node.get_text("/readyz").await.is_ok().then_some(node)
        }
        Err(_) => None,
    }
}

async fn accept(listener: TcpListener, state: Rc<State>) {
    // Each takes two descriptors, and half of all are left for the host's other work.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let relays = Relays::new(MOST_CONNECTIONS.min(descriptors / 4) as usize);
    loop {
        match listener.accept().await {
            Ok((client, _)) => relays.spawn(|own| relay(client, state.clone(), own)),
            // Out of descriptors, most likely: give connections time to end.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn relay(client: TcpStream, state: Rc<State>, own: Rc<Relay>) {
    let Ok((server, mut cut)) = timeout(PATIENCE, state.connect()).await else {
        return;
    };
    tokio::select! {
        _ = relay::splice(client, server, &own.answered) => {}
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
        assert_eq!(
            order(&servers[..1], Some(servers[2]), "a"),
            [servers[2], servers[0]]
        );
        for server in &servers {
            let share = (0..300)
                .filter(|number| order(&servers, None, &format!("w{number}"))[0] == *server)
                .count();
            assert!((70..130).contains(&share), "{share}");
        }
    }
}
