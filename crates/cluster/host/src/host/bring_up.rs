//! Starting every part, each as soon as what it needs is there, until the node can run pods.

use std::fs::File;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use plimsoll_api::Client;

use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio::try_join;

use super::{Host, network, system_namespace};
use crate::cluster::Cluster;
use crate::credentials::{self, leaves, tokens};
use crate::etcd::{Etcd, membership};
use crate::images;
use crate::keys::keeper;
use crate::layout::exists;
use crate::objects::shared;
use crate::objects::{extras, is_ready, items, node_path, records, roles, text};
use crate::parts::{Part, Program, health, metrics};
use crate::supervisor::{Launch, Started, log_tail};
use crate::util::{persist, until};

/// How long a node that has run before waits for its own API server, which spares the others their
/// back-off.
const HEAD_START: Duration = Duration::from_secs(15);
const LABEL_PATIENCE: Duration = Duration::from_secs(5);

/// An image archive, and what to call it in an error.
pub type Archive = (String, File);

struct BringUp<'a> {
    host: &'a Host,
    cluster: &'a Cluster,
    started: mpsc::UnboundedSender<Started>,
    awaited: watch::Sender<Vec<Part>>,
    on_ready: &'a dyn Fn(Part),
}

/// With a `limit`, it fails with the log of the first part that exits, or of those that aren't
/// ready in time. Without one it waits for whatever may yet heal.
pub async fn bring_up(
    host: &Host,
    archives: Vec<Archive>,
    limit: Option<Duration>,
    on_ready: &dyn Fn(Part),
) -> Result<()> {
    let (started, mut starts) = mpsc::unbounded_channel();
    let this = BringUp {
        host,
        cluster: &host.cluster,
        started,
        awaited: watch::Sender::default(),
        on_ready,
    };
    let first_failure = async {
        let mut failures = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(started) = starts.recv() => failures.push(started.failure()),
                Some(error) = failures.next() => return error,
            }
        }
    };
    let seconds = limit.unwrap_or_default().as_secs();
    tokio::select! {
        result = Box::pin(this.all(archives)) => result.map(|()| host.ready.set(true)),
        error = first_failure, if limit.is_some() => Err(error),
        () = sleep(limit.unwrap_or_default()), if limit.is_some() => {
            let log = |&part| format!("\n{part} isn't ready. Its log ends:\n{}", log_tail(&host.cluster.layout.log(part), 0));
            let logs: String = this.awaited.borrow().iter().map(log).collect();
            Err(anyhow!("the cluster didn't start within {seconds} seconds (see --timeout).{logs}"))
        }
    }
}

impl BringUp<'_> {
    async fn all(&self, archives: Vec<Archive>) -> Result<()> {
        let (cluster, api_is_up) = (
            self.cluster,
            watch::Sender::new(!self.cluster.is_control_plane()),
        );
        let control_plane = async {
            if cluster.is_control_plane() {
                let admin = self.api().await?;
                api_is_up.send_replace(true);
                self.beside_the_api(&admin).await?;
            }
            Ok(())
        };
        let can_call = async {
            let mut api_is_up = api_is_up.subscribe();
            let _ = timeout(
                if cluster.is_lasting() {
                    HEAD_START
                } else {
                    Duration::MAX
                },
                api_is_up.wait_for(|up| *up),
            )
            .await;
            let mut files: Vec<_> = leaves::of(cluster)
                .iter()
                .map(|leaf| leaf.path(&cluster.layout))
                .collect();
            files.extend(
                [tokens::PROXY, tokens::DNS].map(|account| cluster.layout.pki(&account.file())),
            );
            until(|| async { files.iter().all(|file| exists(file)) }).await;
            Ok(persist("load the node's certificate", || {
                credentials::client(&cluster.layout, "node")
            })
            .await)
        };
        let node = async {
            let (is_loaded, client) = try_join!(
                self.run(Part::Containerd, vec![], self.load(archives)),
                can_call
            )?;
            // The disk may be full. Then those of the last start will do for now, and the agent may
            // make room.
            let load_later = async {
                if !is_loaded {
                    persist("load the built-in images", || self.import_built_in()).await;
                }
                Ok(())
            };
            try_join!(self.node(&client), load_later)
        };
        try_join!(Box::pin(control_plane), Box::pin(node)).map(drop)
    }

    async fn api(&self) -> Result<Client> {
        let (cluster, layout) = (self.cluster, &self.cluster.layout);
        let others = membership::others(cluster, &self.host.known.borrow().servers);
        let had_data = self.host.known.borrow().has_etcd_data;
        let flags = persist("enter etcd", || {
            membership::enter(cluster, &others, had_data)
        })
        .await;
        let has_quorum = async {
            if !others.is_empty() {
                persist("get a vote in etcd", || {
                    membership::promote(cluster, &others)
                })
                .await;
            }
            health::answers(cluster, Part::Etcd).await
        };
        self.run(Part::Etcd, flags, has_quorum).await?;
        let note = || async { self.host.remember(|known| known.has_etcd_data = true) };
        persist("note that etcd has data", note).await;
        if cluster.is_lasting() {
            persist("take up the cluster's keys", || keeper::prepare(self.host)).await;
        }
        self.run(
            Part::Apiserver,
            vec![],
            health::answers(cluster, Part::Apiserver),
        )
        .await?;
        let admin = credentials::client(layout, "admin").await?;
        // A webhook that guards namespaces may itself wait for the scheduler. The host's duty tries
        // again.
        let _ = timeout(
            LABEL_PATIENCE,
            system_namespace::allow_privileged_pods(cluster, &admin),
        )
        .await;
        let token = async |account: tokens::Account| {
            let token = account.token(&admin, None).await?;
            // With a full disk, the last one will do.
            layout
                .write(&layout.pki(&account.file()), &token)
                .or_else(|error| {
                    exists(&layout.pki(&account.file()))
                        .then_some(())
                        .ok_or(error)
                })
        };
        let provide = || async {
            try_join!(
                roles::grant(cluster, &admin),
                token(tokens::PROXY),
                token(tokens::DNS)
            )
        };
        persist("set up the parts' roles", provide).await;
        let known = self.host.known.borrow().clone();
        if known.restored {
            persist("announce the restore", || async {
                shared::announce_restore(layout, &admin, &known).await?;
                self.host.remember(|known| known.restored = false)
            })
            .await;
        }
        Ok(admin)
    }

    async fn beside_the_api(&self, admin: &Client) -> Result<()> {
        let cluster = self.cluster;
        let namespace_is_usable = async {
            // A pod needs both, and the controllers make them.
            wait_for(
                admin,
                "/api/v1/namespaces/default/serviceaccounts/default",
                |_| true,
            )
            .await?;
            wait_for(
                admin,
                "/api/v1/namespaces/default/configmaps/kube-root-ca.crt",
                |_| true,
            )
            .await
        };
        let controllers = async {
            if cluster.program(Part::Controllers) == Program::Ours {
                persist("install the controllers' objects", || {
                    extras::install(admin)
                })
                .await;
            }
            self.run(Part::Controllers, vec![], namespace_is_usable)
                .await
        };
        let record = async {
            let path = node_path(&cluster.node.name);
            wait_for(admin, &path, |_| true).await?;
            let enter = || async {
                let (etcd, node) = (
                    Etcd::local(&cluster.layout).await?,
                    admin.get::<Value>(&path).await?,
                );
                records::enter(&etcd, admin, &cluster.node, text(&node["metadata"]["uid"])).await
            };
            persist("record this node", enter).await;
            Ok(())
        };
        try_join!(
            controllers,
            record,
            self.run(
                Part::Scheduler,
                vec![],
                health::answers(cluster, Part::Scheduler)
            ),
            self.run(Part::Metrics, vec![], metrics::register(cluster, admin)),
        )
        .map(drop)
    }

    async fn node(&self, client: &Client) -> Result<()> {
        let node = node_path(&self.cluster.node.name);
        let proxy = async {
            // kube-proxy backs off for a second or more if its Node has no address yet.
            wait_for(client, &node, |node| node["status"]["addresses"].is_array()).await?;
            if self.cluster.is_lasting() {
                network::remove_empty_endpoint_chains(self.cluster).await;
            }
            self.run(Part::Proxy, vec![], self.services_work()).await
        };
        let agent_is_ready = async {
            // A Node that was Ready before this start may still say so.
            if self.cluster.is_lasting() {
                health::answers(self.cluster, Part::Node).await?;
            }
            wait_for(client, &node, takes_pods).await
        };
        let dns = self.run(Part::Dns, vec![], health::answers(self.cluster, Part::Dns));
        try_join!(self.run(Part::Node, vec![], agent_is_ready), dns, proxy).map(drop)
    }

    /// `flags` hold only until it is ready.
    async fn run<T>(
        &self,
        part: Part,
        flags: Vec<String>,
        ready: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let launch = part
            .launch(self.cluster, self.cluster.program(part))
            .await?;
        let first = Launch {
            args: [launch.args.clone(), flags].concat(),
            ..launch.clone()
        };
        let started = self.host.supervisor.start(part, first).await?;
        let later = started.launch.clone();
        let _ = self.started.send(started);
        self.awaited.send_modify(|parts| parts.push(part));
        let outcome = Box::pin(ready).await?;
        later.send_replace(launch);
        self.awaited
            .send_modify(|parts| parts.retain(|&other| other != part));
        (self.on_ready)(part);
        Ok(outcome)
    }

    /// Returns whether the built-in images are in too.
    async fn load(&self, archives: Vec<Archive>) -> Result<bool> {
        health::answers(self.cluster, Part::Containerd).await?;
        let is_loaded = match self.import_built_in().await {
            Err(_) if self.cluster.is_lasting() => false,
            outcome => outcome.map(|()| true)?,
        };
        for (name, file) in archives {
            self.import(&name, file).await?;
        }
        Ok(is_loaded)
    }

    async fn import_built_in(&self) -> Result<()> {
        let busybox = self.cluster.tools.path("busybox")?;
        let archive = crate::util::memory_file(&images::built_in(busybox).await?)?;
        self.import("the built-in images", archive).await
    }

    async fn import(&self, name: &str, archive: File) -> Result<()> {
        let command = images::import(
            self.cluster.tools.path("ctr")?,
            &self.cluster.containerd_socket(),
            archive,
        );
        images::check_import(
            name,
            &tokio::process::Command::from(command)
                .output()
                .await
                .context("cannot run ctr")?,
        )
    }

    /// kube-proxy calls itself healthy before it has written any rule, so try a Service instead.
    async fn services_work(&self) -> Result<()> {
        let connect = || TcpStream::connect((self.cluster.node.ipv4.api_service(), 443));
        until(|| async {
            matches!(
                timeout(Duration::from_millis(50), connect()).await,
                Ok(Ok(_))
            )
        })
        .await;
        Ok(())
    }
}

async fn wait_for(client: &Client, path: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
    until(|| async {
        client
            .get::<Value>(path)
            .await
            .is_ok_and(|object| condition(&object))
    })
    .await;
    Ok(())
}

/// Taints that the user asked for don't count.
fn takes_pods(node: &Value) -> bool {
    let is_passing = |taint: &Value| {
        matches!(
            text(&taint["key"]),
            "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable"
        )
    };
    is_ready(node) && !items(&node["spec"]["taints"]).iter().any(is_passing)
}
