//! The balancer, through which a node's parts reach a healthy API server. It relays TCP, so TLS
//! stays end to end.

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

use super::connections::{ConnectionLimiter, Relay};
use super::server_health::{ProbeOutcome, ServerHealth};
use crate::config::{API_PORT, BALANCER_PORT, FolderLayout, LOOPBACK, url};
use crate::pki::kubeconfig;
use crate::util::{block_on, relay, retry_forever};

const PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a new connection waits for a server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_CONNECTIONS: u64 = 1024;

/// A handle to a running balancer. Dropping it doesn't stop the balancer.
pub struct Balancer {
    current: watch::Receiver<Option<IpAddr>>,
}

/// The API servers, as the balancer's thread knows them.
struct Backends {
    /// The servers, in order of preference.
    servers: RefCell<Vec<Backend>>,
    /// The server that new connections go to.
    current: watch::Sender<Option<IpAddr>>,
    /// Notified when a connection fails, so that the servers are probed at once.
    probe_now: Notify,
}

struct Backend {
    address: IpAddr,
    /// The client whose last probe succeeded, kept so that the next needs no handshake.
    probe_client: Option<Client>,
    health: ServerHealth,
    /// Each connection holds a receiver, and closes when a value is sent.
    cut: watch::Sender<()>,
}

/// What one probe needs. It is taken out of the [`Backend`], which can't stay borrowed meanwhile.
struct ProbeTarget {
    address: IpAddr,
    client: Option<Client>,
    /// The server has connections and has already failed, so this probe may lead to a cut.
    may_be_cut: bool,
}

impl Balancer {
    /// Listens on the loopback, and serves on a thread of its own, so that a slow disk never delays
    /// the renewal of a Lease.
    ///
    /// `own` is the preferred server, which is the node's own if it has one. The node's `name`
    /// decides the order of the other `servers`.
    pub fn start(
        layout: &FolderLayout,
        name: &str,
        own: Option<IpAddr>,
        servers: watch::Receiver<Vec<IpAddr>>,
    ) -> Result<Self> {
        let listener = std::net::TcpListener::bind((LOOPBACK, BALANCER_PORT))
            .with_context(|| format!("cannot listen on {LOOPBACK}:{BALANCER_PORT}"))?;
        listener.set_nonblocking(true)?;
        let layout = layout.clone();
        let name = name.to_owned();
        let (sender, current) = watch::channel(None);
        let serve = async move || {
            let backends = Rc::new(Backends {
                servers: RefCell::default(),
                current: sender,
                probe_now: Notify::new(),
            });
            tokio::task::spawn_local(accept(TcpListener::from_std(listener)?, backends.clone()));
            let connect =
                || kubeconfig::client_with_timeout(&layout, kubeconfig::ANONYMOUS, PROBE_TIMEOUT);
            let anonymous = retry_forever("probe the API servers", connect).await;
            loop {
                backends.set_order(&order(&servers.borrow(), own, &name));
                backends.probe(&anonymous, &layout).await;
                let period = if backends.is_settled() {
                    PERIOD
                } else {
                    PERIOD / 4
                };
                let _ = timeout(period, backends.probe_now.notified()).await;
            }
        };
        std::thread::Builder::new()
            .name("balancer".into())
            .spawn(move || block_on::<()>(serve()))?;
        Ok(Self { current })
    }

    /// The API server that new connections go to.
    pub(crate) fn current(&self) -> Option<IpAddr> {
        *self.current.borrow()
    }
}

/// The order of preference. A node's own server comes first, and a hash of its name spreads workers
/// over the others.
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

impl Backend {
    fn new(address: IpAddr) -> Self {
        Self {
            address,
            probe_client: None,
            health: ServerHealth::unknown(),
            cut: watch::Sender::new(()),
        }
    }

    fn has_connections(&self) -> bool {
        self.cut.receiver_count() > 0
    }
}

impl Backends {
    /// Replaces the list, and keeps what is known of the servers that stay in it.
    fn set_order(&self, order: &[IpAddr]) {
        let mut servers = self.servers.borrow_mut();
        let mut old = std::mem::take(&mut *servers);
        for &address in order {
            servers.push(
                match old.iter().position(|server| server.address == address) {
                    Some(index) => old.swap_remove(index),
                    None => Backend::new(address),
                },
            );
        }
    }

    /// Whether some server is healthy and none is in doubt.
    fn is_settled(&self) -> bool {
        let servers = self.servers.borrow();
        servers.iter().any(|server| server.health.is_healthy())
            && !servers.iter().any(|server| server.health.is_in_doubt())
    }

    /// One entry for each server. Only those with connections and those up to the first healthy one
    /// are probed, so that idle servers cost nothing.
    fn probe_targets(&self) -> Vec<Option<ProbeTarget>> {
        let mut servers = self.servers.borrow_mut();
        let first_healthy = servers
            .iter()
            .position(|server| server.health.is_healthy())
            .unwrap_or(usize::MAX);
        let target = |(index, server): (usize, &mut Backend)| {
            (index <= first_healthy || server.has_connections()).then(|| ProbeTarget {
                address: server.address,
                client: server.probe_client.take(),
                may_be_cut: server.has_connections() && !server.health.is_healthy(),
            })
        };
        servers.iter_mut().enumerate().map(target).collect()
    }

    /// Runs one round of probes, and acts on each outcome as it arrives.
    async fn probe(&self, anonymous: &Client, layout: &FolderLayout) {
        let targets = self.probe_targets();
        let is_only_server = targets.len() == 1;
        let probe_one = async |(index, target): (usize, Option<ProbeTarget>)| {
            let (outcome, client) = match target {
                None => (ProbeOutcome::NotAsked, None),
                // With one server there is nothing to choose, so it is spared the probes.
                Some(_) if is_only_server => (ProbeOutcome::Ready, None),
                Some(target) => target.probe(anonymous, layout).await,
            };
            self.record(index, outcome, client);
        };
        join_all(targets.into_iter().enumerate().map(probe_one)).await;
    }

    /// Records a probe, picks the best server, and cuts the connections of those that have failed
    /// for too long.
    fn record(&self, index: usize, outcome: ProbeOutcome, client: Option<Client>) {
        let mut servers = self.servers.borrow_mut();
        servers[index].health.record(outcome, Instant::now());
        servers[index].probe_client = client;
        // If no server is healthy, a connection that may recover is better than none.
        let Some(best) = servers.iter().find(|server| server.health.is_healthy()) else {
            return;
        };
        let switch =
            |current: &mut Option<IpAddr>| current.replace(best.address) != Some(best.address);
        if self.current.send_if_modified(switch) {
            tracing::info!("using the API server at {}", best.address);
        }
        for server in servers.iter_mut() {
            if server.has_connections() && server.health.should_cut() {
                tracing::warn!(
                    "the API server at {} isn't ready: cutting its connections",
                    server.address
                );
                // The channel is replaced, so that connections that are still closing don't lead to
                // another cut.
                std::mem::take(&mut server.cut).send_replace(());
                server.health.record_cut();
            }
        }
    }

    /// Connects to the current server, and retries until one accepts. Also returns the signal to
    /// close the connection.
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
                self.probe_now.notify_one();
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

impl ProbeTarget {
    /// Returns the outcome, and the client for the next probe.
    async fn probe(
        self,
        anonymous: &Client,
        layout: &FolderLayout,
    ) -> (ProbeOutcome, Option<Client>) {
        let address = self.address;
        let client = match self.client {
            None => anonymous.at(&url(address, API_PORT)).await.ok(),
            kept => kept,
        };
        let ready = async { if_ready(client?, address, layout).await };
        // The port is tried only when a cut depends on it, because the server logs each connection
        // that ends without a handshake.
        let connect = || timeout(PROBE_TIMEOUT, TcpStream::connect((address, API_PORT)));
        let is_gone = async { self.may_be_cut && !matches!(connect().await, Ok(Ok(_))) };
        match tokio::join!(ready, is_gone) {
            (Some(client), _) => (ProbeOutcome::Ready, Some(client)),
            (None, true) => (ProbeOutcome::Gone, None),
            (None, false) => (ProbeOutcome::NotReady, None),
        }
    }
}

/// Asks `/readyz`. If the server is ready, returns the client that got the answer.
async fn if_ready(client: Client, address: IpAddr, layout: &FolderLayout) -> Option<Client> {
    match client.get_text("/readyz").await {
        Ok(_) => Some(client),
        // The user has turned off anonymous access altogether.
        Err(error) if error.code() == Some(401) => {
            let node = kubeconfig::client_with_timeout(layout, "node", PROBE_TIMEOUT)
                .await
                .ok()?;
            let node = node.at(&url(address, API_PORT)).await.ok()?;
            node.get_text("/readyz").await.is_ok().then_some(node)
        }
        Err(_) => None,
    }
}

async fn accept(listener: TcpListener, backends: Rc<Backends>) {
    // Each connection takes two descriptors, and half of all descriptors are left for the host's
    // other work.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let limiter = ConnectionLimiter::new(MAX_CONNECTIONS.min(descriptors / 4) as usize);
    loop {
        match listener.accept().await {
            Ok((client, _)) => limiter.spawn(|relay| forward(client, backends.clone(), relay)),
            // We are most likely out of descriptors, so connections get time to end.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn forward(client: TcpStream, backends: Rc<Backends>, relay: Rc<Relay>) {
    let Ok((server, mut cut)) = timeout(CONNECT_TIMEOUT, backends.connect()).await else {
        return;
    };
    tokio::select! {
        _ = relay::splice(client, server, &relay.server_bytes) => {}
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
