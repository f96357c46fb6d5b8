//! The state that a host's duties share, and starting, restarting and stopping its parts.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use plimsoll_model::Version;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, RwLock, watch};

use crate::config::{HostConfig, Part};
use crate::etcd::QuotaReserve;
use crate::network::Balancer;
use crate::parts::{
    PartCommand, PartState, PartStatus, Restart, STOP_GRACE, StartedPart, Supervisor, health, proxy,
};
use crate::state::host_state::HostState;
use crate::util::{log_tail, retry_forever};

/// One running node. `lifecycle` drives it.
pub struct Host {
    pub(crate) config: HostConfig,
    pub(crate) supervisor: Supervisor,
    /// Whether every part has started, so that the node can run pods.
    pub(crate) ready: Cell<bool>,
    /// The extra space that etcd runs with, if any.
    pub(crate) etcd_reserve: Cell<Option<QuotaReserve>>,
    /// Why this node currently can't follow the key plan.
    pub(crate) key_error: RefCell<Option<String>>,
    /// The version of each program, once they have been asked.
    pub(crate) programs: RefCell<BTreeMap<String, Version>>,
    /// Each renewal of a certificate holds this for reading, and a step of a rotation holds it for
    /// writing. So no certificate from the old authority is written after that step.
    pub(crate) renewal_lock: RwLock<()>,
    /// A rotation of a key or of the authorities holds this while it restarts parts, and so does
    /// an upgrade, so that no two overlap.
    pub(crate) restart_lock: Mutex<()>,
    state: RefCell<HostState>,
    /// A copy of [`HostState::servers`] for the balancer's thread.
    servers: watch::Sender<Vec<IpAddr>>,
    balancer: OnceCell<Balancer>,
}

/// What a host says about itself on the control socket. This is a wire format.
#[derive(Serialize, Deserialize)]
pub struct HostDescription {
    #[serde(rename = "cluster")]
    pub(crate) config: HostConfig,
    /// Whether the node can run pods.
    pub ready: bool,
    /// The state of each part.
    pub parts: BTreeMap<Part, PartStatus>,
    pub(crate) restarts: Vec<Restart>,
    /// The API server that new connections go to.
    pub(crate) api_server: Option<IpAddr>,
    pub(crate) etcd_reserve: Option<QuotaReserve>,
    #[serde(rename = "key_trouble")]
    pub(crate) key_error: Option<String>,
}

impl Host {
    /// A host whose parts are all stopped.
    pub fn new(config: HostConfig) -> Result<Self> {
        let state = HostState::load(&config.layout)?;
        Ok(Self {
            supervisor: Supervisor::new(&config.layout, &config.parts(), |part| {
                config.program(part)
            }),
            ready: Cell::new(false),
            etcd_reserve: Cell::new(None),
            key_error: RefCell::default(),
            programs: RefCell::default(),
            renewal_lock: RwLock::default(),
            restart_lock: Mutex::default(),
            servers: watch::Sender::new(state.servers.clone()),
            state: RefCell::new(state),
            balancer: OnceCell::new(),
            config,
        })
    }

    /// The current state of the node and its parts.
    pub fn describe(&self) -> HostDescription {
        HostDescription {
            config: self.config.clone(),
            ready: self.ready.get(),
            parts: self.supervisor.status(),
            restarts: self.supervisor.restart_log.entries(),
            api_server: self.balancer.get().and_then(Balancer::current),
            etcd_reserve: self.etcd_reserve.get(),
            key_error: self.key_error.borrow().clone(),
        }
    }

    pub(crate) fn state(&self) -> HostState {
        self.state.borrow().clone()
    }

    /// Changes the state and saves it. The change takes effect even if it can't be saved.
    pub(crate) fn update_state(&self, change: impl FnOnce(&mut HostState)) -> Result<()> {
        let mut state = self.state.borrow_mut();
        change(&mut state);
        self.servers.send_replace(state.servers.clone());
        state.save(&self.config.layout)
    }

    pub(crate) fn start_balancer(&self) -> Result<()> {
        let HostConfig { layout, node, .. } = &self.config;
        let own = self.config.is_control_plane().then_some(node.ipv4.node);
        let balancer = Balancer::start(layout, &node.name, own, self.servers.subscribe())?;
        let _ = self.balancer.set(balancer);
        Ok(())
    }

    /// Starts a part that has run before and was stopped.
    pub(crate) async fn start_again(
        &self,
        part: Part,
        command: PartCommand,
    ) -> Result<StartedPart> {
        let preparation = async {
            if part == Part::Proxy {
                proxy::remove_empty_endpoint_chains(&self.config).await;
            }
        };
        self.supervisor
            .start_after(part, command, preparation)
            .await
    }

    /// Waits until a part that was just started answers. If it exits first, it is left stopped.
    pub(crate) async fn wait_for(
        &self,
        part: Part,
        started: StartedPart,
        limit: Duration,
    ) -> Result<()> {
        tokio::select! {
            result = health::wait_until_healthy(&self.config, part) => result,
            error = started.failure() => {
                self.supervisor.stop(part, Duration::ZERO).await?;
                Err(error)
            }
            () = tokio::time::sleep(limit) => {
                let tail = log_tail(&self.config.layout.log(part), 0);
                bail!("{part} runs but doesn't answer. Its log ends:\n{tail}")
            }
        }
    }

    /// Restarts those of `parts` that aren't stopped, records the reason, and waits until each
    /// answers.
    pub(crate) async fn restart(&self, parts: &[Part], reason: &str) -> Result<()> {
        // The commands are made first, so that a failure here leaves everything running.
        let mut commands = Vec::new();
        for (part, status) in self.supervisor.status() {
            if parts.contains(&part) && status.state != PartState::Stopped {
                let command = PartCommand::new(&self.config, part, status.program).await?;
                commands.push((part, command));
            }
        }
        for (part, _) in commands.iter().rev() {
            self.supervisor.stop(*part, STOP_GRACE).await?;
        }
        for (part, command) in commands {
            self.supervisor.restart_log.record(part, reason);
            retry_forever("start a part", || self.start_again(part, command.clone())).await;
            health::wait_until_healthy(&self.config, part).await?;
        }
        Ok(())
    }

    /// Stops all parts, and leaves the pods running. The API server and etcd stop last, so that
    /// leaders can release their Leases.
    pub(crate) async fn stop(&self) -> Result<()> {
        let stop = |part| self.supervisor.stop(part, STOP_GRACE);
        let mut clients = self.config.parts();
        clients.retain(|part| !matches!(part, Part::Etcd | Part::Apiserver));
        try_join_all(clients.into_iter().map(stop)).await?;
        if self.config.is_control_plane() {
            stop(Part::Apiserver).await?;
            stop(Part::Etcd).await?;
        }
        Ok(())
    }
}
