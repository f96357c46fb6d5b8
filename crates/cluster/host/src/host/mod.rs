//! The host: one node's parts, and the duties that go on beside them for as long as they run.

pub mod balancer;
pub mod bring_up;
mod follow;
pub mod network;
pub mod routes;
mod standing;
pub mod system_namespace;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{RwLock, watch};
use tokio::time::sleep;

use self::balancer::Balancer;
use crate::cluster::Cluster;
use crate::control::Request;
use crate::credentials::{self, leaves, renewal, tokens};
use crate::etcd::membership;
use crate::etcd::upkeep::{self, Reserve};
use crate::joining::{approver, service};
use crate::keys::ring;
use crate::layout::exists;
use crate::objects::shared::Known;
use crate::parts::{self, Part, Program, health};
use crate::restarts::Restart;
use crate::supervisor::{GRACE, Launch, PartStatus, Started, State, Supervisor, log_tail};
use crate::util::{persist, until};

const LONGEST_LOG: u64 = 16 << 20;

pub struct Host {
    pub cluster: Cluster,
    pub supervisor: Supervisor,
    pub ready: Cell<bool>,
    pub etcd_reserve: Cell<Option<Reserve>>,
    /// Why this node can't follow the plan for the cluster's keys, while it can't.
    pub key_trouble: RefCell<Option<String>>,
    known: watch::Sender<Known>,
    balancer: OnceCell<Balancer>,
    /// Shared by renewals, and taken whole by a rotation, so that no leaf from the old authority
    /// lands after it.
    renewing: RwLock<()>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub cluster: Cluster,
    pub ready: bool,
    pub parts: BTreeMap<Part, PartStatus>,
    pub restarts: Vec<Restart>,
    /// The API server that new connections go to.
    pub api_server: Option<IpAddr>,
    pub etcd_reserve: Option<Reserve>,
    pub key_trouble: Option<String>,
}

/// Writes what follows from the settings and the authorities. With all up to date, it writes
/// nothing.
pub fn prepare(cluster: &Cluster) -> Result<()> {
    parts::configure(cluster)?;
    credentials::write_kubeconfigs(cluster)?;
    if cluster.is_control_plane() {
        renewal::issue_due(cluster)
    } else {
        Ok(())
    }
}

impl Host {
    pub fn new(cluster: Cluster) -> Result<Self> {
        Ok(Self {
            supervisor: Supervisor::new(&cluster.layout, &cluster.parts(), |part| {
                cluster.program(part)
            }),
            known: watch::Sender::new(Known::load(&cluster.layout)?),
            ready: Cell::new(false),
            etcd_reserve: Cell::new(None),
            key_trouble: RefCell::default(),
            balancer: OnceCell::new(),
            renewing: RwLock::new(()),
            cluster,
        })
    }

    /// Returns only if a duty can't begin.
    pub async fn attend(&self) -> Result<()> {
        let (cluster, layout) = (&self.cluster, &self.cluster.layout);
        tokio::spawn(plimsoll_base::memory::give_back());
        let renewals = leaves::of(cluster)
            .into_iter()
            .map(|leaf| renewal::keep(cluster, leaf, &self.renewing));
        let mut duties = vec![
            join_all(renewals).map(|_| Ok(())).boxed_local(),
            follow::run(self).boxed_local(),
        ];
        duties.push(self.trim_logs().boxed_local());
        if cluster.is_control_plane() {
            duties.extend([
                upkeep::run(self).boxed_local(),
                self.follow_users_files().boxed_local(),
            ]);
        }
        if cluster.is_lasting() {
            let own = cluster.is_control_plane().then_some(cluster.node.ipv4.node);
            let _ = self.balancer.set(Balancer::start(
                layout,
                &cluster.node.name,
                own,
                self.known.subscribe(),
            )?);
            let routes = async move {
                until(|| async { exists(&layout.pki(&tokens::PROXY.file())) }).await;
                // A node's own identity may list no other Node.
                let client = persist("load kube-proxy's token", || {
                    credentials::client(layout, tokens::PROXY.identity)
                })
                .await;
                routes::follow(cluster, &client).await;
                Ok(())
            };
            duties.push(routes.boxed_local());
        }
        if cluster.is_lasting() && cluster.is_control_plane() {
            let admin = credentials::client(layout, "admin").await?;
            service::start(cluster, &admin)?;
            let watches = async move {
                tokio::try_join!(
                    approver::run(layout, &admin).map(Ok),
                    membership::watch_over(cluster, &admin),
                    system_namespace::keep_labels(cluster, &admin),
                )
                .map(drop)
            };
            duties.push(watches.boxed_local());
        }
        try_join_all(duties).await.map(drop)
    }

    /// `limit` is how long a part may take to answer.
    pub async fn answer(&self, request: Request, limit: Duration) -> Result<Value> {
        Ok(match request {
            // That version would save a snapshot without the ring, from which no Secret could be
            // read.
            Request::Describe
                if self.cluster.is_lasting() && exists(&self.cluster.layout.pki(ring::FILE)) =>
            {
                bail!(
                    "this version of Plimsoll is too old for the running node: use {}",
                    self.cluster.plimsoll.display()
                )
            }
            Request::Describe | Request::DescribeWithKeys => json!(self.describe()),
            Request::StopPart { .. } | Request::StartPart { .. } if !self.ready.get() => {
                bail!("it is still starting")
            }
            Request::StopPart { part, kill } => {
                json!(
                    self.supervisor
                        .stop(part, if kill { Duration::ZERO } else { GRACE })
                        .await?
                )
            }
            Request::StartPart {
                part,
                program,
                args,
                wait,
            } => {
                json!(
                    self.start_part(part, program, args, wait.then_some(limit))
                        .await?
                )
            }
            _ => bail!("that is only for a sandbox of several nodes"),
        })
    }

    fn describe(&self) -> Description {
        Description {
            cluster: self.cluster.clone(),
            ready: self.ready.get(),
            parts: self.supervisor.status(),
            restarts: self.supervisor.journal.entries(),
            api_server: self.balancer.get().and_then(Balancer::current),
            etcd_reserve: self.etcd_reserve.get(),
            key_trouble: self.key_trouble.borrow().clone(),
        }
    }

    async fn start_part(
        &self,
        part: Part,
        program: Option<Program>,
        args: Vec<String>,
        wait: Option<Duration>,
    ) -> Result<()> {
        let cluster = &self.cluster;
        let launch = part
            .launch_with(
                cluster,
                program.unwrap_or(self.supervisor.program(part)?),
                args,
            )
            .await?;
        let started = self.start(part, launch).await?;
        self.supervisor
            .journal
            .record(part, "it was stopped and started by hand");
        let Some(limit) = wait else { return Ok(()) };
        tokio::select! {
            result = health::answers(cluster, part) => result,
            error = started.failure() => self.supervisor.stop(part, Duration::ZERO).await.and(Err(error)),
            () = sleep(limit) => {
                Err(anyhow!("{part} runs but doesn't answer. Its log ends:\n{}", log_tail(&cluster.layout.log(part), 0)))
            }
        }
    }

    async fn start(&self, part: Part, launch: Launch) -> Result<Started> {
        let preparation = async {
            if part == Part::Proxy {
                network::remove_empty_endpoint_chains(&self.cluster).await;
            }
        };
        self.supervisor.start_after(part, launch, preparation).await
    }

    /// Restarts those of `parts` that run, for a recorded reason, and waits until each answers.
    pub async fn restart(&self, parts: &[Part], reason: &str) -> Result<()> {
        let running = self
            .supervisor
            .status()
            .into_iter()
            .filter(|(_, status)| status.state != State::Stopped);
        let chosen: Vec<_> = running.filter(|(part, _)| parts.contains(part)).collect();
        let mut launches = Vec::new();
        for (part, status) in &chosen {
            launches.push(part.launch(&self.cluster, status.program).await?);
        }
        for (part, _) in chosen.iter().rev() {
            self.supervisor.stop(*part, GRACE).await?;
        }
        for ((part, _), launch) in chosen.into_iter().zip(launches) {
            self.supervisor.journal.record(part, reason);

            persist("start a part", || self.start(part, launch.clone())).await;
            health::answers(&self.cluster, part).await?;
        }
        Ok(())
    }

    /// Those that need the API server go first, so that leaders can hand their Leases back. Pods
    /// keep running.
    pub async fn stop(&self) -> Result<()> {
        let (last, first): (Vec<_>, Vec<_>) = self
            .cluster
            .parts()
            .into_iter()
            .partition(|part| *part <= Part::Apiserver);
        try_join_all(
            first
                .into_iter()
                .map(|part| self.supervisor.stop(part, GRACE)),
        )
        .await?;
        for part in last.into_iter().rev() {
            self.supervisor.stop(part, GRACE).await?;
        }
        Ok(())
    }

    async fn follow_users_files(&self) -> Result<()> {
        loop {
            sleep(Duration::from_secs(10)).await;
            if let Err(error) = parts::apiserver::refresh(&self.cluster) {
                tracing::warn!("the API server keeps its last settings: {error:#}");
            }
        }
    }

    /// By copying and truncating, since the parts keep their logs open.
    async fn trim_logs(&self) -> Result<()> {
        loop {
            sleep(Duration::from_secs(10)).await;
            let logs = self
                .cluster
                .parts()
                .into_iter()
                .map(|part| self.cluster.layout.log(part));
            for log in logs.filter(|log| log.metadata().is_ok_and(|file| file.len() > LONGEST_LOG))
            {
                // With no room for the copy, the truncation matters all the more.
                let _ = tokio::fs::copy(&log, log.with_added_extension("1")).await;
                let _ = File::create(&log);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Layout;

    #[tokio::test]
    async fn a_version_without_key_rings_is_turned_away_once_there_is_one() {
        let (folder, _) = credentials::authorities::tests::new_cluster();
        let layout = Layout::lasting(folder.path().to_str().unwrap().into());
        Known::default().save(&layout).unwrap();
        let host = Host::new(Cluster {
            node: crate::cluster::example_settings(false, crate::cluster::YEAR),
            layout: layout.clone(),
            tools: Default::default(),
            plimsoll: "/new/plimsoll".into(),
            outside_dns: None,
            etcd_data: String::new(),
            containerd_root: String::new(),
            node_args: vec![],
            upstream: vec![],
        })
        .unwrap();
        let ask = |request| host.answer(request, Duration::ZERO);
        assert!(
            ask(Request::Describe)
                .await
                .unwrap_err()
                .to_string()
                .ends_with("use /new/plimsoll")
        );
        let description = ask(Request::DescribeWithKeys).await.unwrap();
        std::fs::remove_file(layout.pki(ring::FILE)).unwrap();
        assert_eq!(ask(Request::Describe).await.unwrap(), description);
    }
}
