//! Starting every part, each as soon as what it needs is there, until the node can run pods.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use plimsoll_api::Client;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio::try_join;

use super::Host;
use crate::cluster::Cluster;
use crate::credentials::{self, leaves, tokens};
use crate::etcd::membership;
use crate::images;
use crate::layout::exists;
use crate::objects::shared::{self, Known};
use crate::objects::{extras, is_ready, items, node_path, records, roles, text};
use crate::parts::{Part, Program, health, metrics};
use crate::supervisor::{Started, log_tail};
use crate::util::{persist, until};

/// How long a node that has run before waits for its own API server, which spares the others their back-off.
const HEAD_START: Duration = Duration::from_secs(15);

/// An image archive, and what to call it in an error.
pub type Archive = (String, File);

struct BringUp<'a> {
    host: &'a Host,
    cluster: &'a Cluster,
    started: mpsc::UnboundedSender<Started>,
    awaited: watch::Sender<Vec<Part>>,
    on_ready: &'a dyn Fn(Part),
}

/// With a `limit`, it fails with the log of the first part that exits, or of those that aren't ready in time. Without
/// one it waits for whatever may yet heal.
pub async fn bring_up(
    host: &Host,
    archives: Vec<Archive>,
    limit: Option<Duration>,
    on_ready: &dyn Fn(Part),
) -> Result<()> {
    let (started, mut starts) = mpsc::unbounded_channel();
    let this = BringUp { host, cluster: &host.cluster, started, awaited: watch::Sender::default(), on_ready };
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
        let (cluster, api_is_up) = (self.cluster, watch::Sender::new(!self.cluster.is_control_plane()));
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
            let _ =
                timeout(if cluster.is_lasting() { HEAD_START } else { Duration::MAX }, api_is_up.wait_for(|up| *up))
                    .await;
            let mut files: Vec<_> = leaves::of(cluster).iter().map(|leaf| leaf.path(&cluster.layout)).collect();
            files.extend([tokens::PROXY, tokens::DNS].map(|account| cluster.layout.pki(&account.file())));
            until(|| async { files.iter().all(|file| exists(file)) }).await;
            credentials::client(&cluster.layout, "node").await
        };
        let node = async {
            let ((), client) = try_join!(self.run(Part::Containerd, vec![], self.load(archives)), can_call)?;
            self.node(&client).await
        };
        try_join!(Box::pin(control_plane), Box::pin(node)).map(drop)
    }

    async fn api(&self) -> Result<Client> {
        let (cluster, layout) = (self.cluster, &self.cluster.layout);
        let others = membership::others(cluster, &self.host.known.borrow().servers);
        let flags = persist("enter etcd", || membership::enter(cluster, &others)).await;
        let has_quorum = async {
            if !others.is_empty() {
                persist("get a vote in etcd", || membership::promote(cluster, &others)).await;
            }
            health::answers(cluster, Part::Etcd).await
        };
        self.run(Part::Etcd, flags, has_quorum).await?;
        self.run(Part::Apiserver, vec![], health::answers(cluster, Part::Apiserver)).await?;
        let admin = credentials::client(layout, "admin").await?;
        let token = async |account: tokens::Account| {
            let token = account.token(&admin, None).await?;
            // With a full disk, the last one will do.
            layout
                .write(&layout.pki(&account.file()), &token)
                .or_else(|error| exists(&layout.pki(&account.file())).then_some(()).ok_or(error))
        };
        let provide = || async { try_join!(roles::grant(cluster, &admin), token(tokens::PROXY), token(tokens::DNS)) };
        persist("set up the parts' roles", provide).await;
        let known = self.host.known.borrow().clone();
        if known.restored {
            persist("announce the restore", || async {
                shared::set(&admin, "servers", &known.servers).await?;
                shared::set(&admin, "epoch", &known.epoch).await?;
                self.host.remember(Known { restored: false, ..known.clone() })
            })
            .await;
        }
        Ok(admin)
    }

    async fn beside_the_api(&self, admin: &Client) -> Result<()> {
        let cluster = self.cluster;
        let namespace_is_usable = async {
            // A pod needs both, and the controllers make them.
            wait_for(admin, "/api/v1/namespaces/default/serviceaccounts/default", |_| true).await?;
            wait_for(admin, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt", |_| true).await
        };
        let controllers = async {
            if cluster.program(Part::Controllers) == Program::Ours {
                persist("install the controllers' objects", || extras::install(admin)).await;
            }
            self.run(Part::Controllers, vec![], namespace_is_usable).await
        };
        let record = async {
            let path = node_path(&cluster.node.name);
            wait_for(admin, &path, |_| true).await?;
            let enter = || async {
                records::enter(admin, &cluster.node, text(&admin.get::<Value>(&path).await?["metadata"]["uid"])).await
            };
            persist("record this node", enter).await;
            Ok(())
        };
        try_join!(
            controllers,
            record,
            self.run(Part::Scheduler, vec![], health::answers(cluster, Part::Scheduler)),
            self.run(Part::Metrics, vec![], metrics::register(cluster, admin)),
        )
        .map(drop)
    }

    async fn node(&self, client: &Client) -> Result<()> {
        let node = node_path(&self.cluster.node.name);
        let proxy = async {
            // kube-proxy backs off for a second or more if its Node has no address yet.
            wait_for(client, &node, |node| node["status"]["addresses"].is_array()).await?;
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

    async fn run(&self, part: Part, flags: Vec<String>, ready: impl Future<Output = Result<()>>) -> Result<()> {
        let mut launch = part.launch(self.cluster, self.cluster.program(part))?;
        launch.args.extend(flags);
        let _ = self.started.send(self.host.supervisor.start(part, launch).await?);
        self.awaited.send_modify(|parts| parts.push(part));
        Box::pin(ready).await?;
        self.awaited.send_modify(|parts| parts.retain(|&other| other != part));
        (self.on_ready)(part);
        Ok(())
    }

    async fn load(&self, archives: Vec<Archive>) -> Result<()> {
        let (tools, socket) = (&self.cluster.tools, self.cluster.containerd_socket());
        let mut built_in = File::from(memfd_create("images", MemfdFlags::CLOEXEC)?);
        built_in.write_all(&images::built_in(tools.path("busybox")?)?)?;
        health::answers(self.cluster, Part::Containerd).await?;
        let import = async |name: &str, file: File| {
            let output =
                tokio::process::Command::from(images::import(tools.path("ctr")?, &socket, file)).output().await;
            images::check_import(name, &output.context("cannot run ctr")?)
        };
        built_in.rewind()?;
        match import("the built-in images", built_in).await {
            // The disk may be full, and then those of the last start will do.
            Err(error) if self.cluster.is_lasting() => tracing::warn!("{error:#}"),
            outcome => outcome?,
        }
        for (name, file) in archives {
            import(&name, file).await?;
        }
        Ok(())
    }

    /// kube-proxy calls itself healthy before it has written any rule, so try a Service instead.
    async fn services_work(&self) -> Result<()> {
        let connect = || TcpStream::connect((self.cluster.node.ipv4.api_service(), 443));
        until(|| async { matches!(timeout(Duration::from_millis(50), connect()).await, Ok(Ok(_))) }).await;
        Ok(())
    }
}

async fn wait_for(client: &Client, path: &str, condition: impl Fn(&Value) -> bool) -> Result<()> {
    until(|| async { client.get::<Value>(path).await.is_ok_and(|object| condition(&object)) }).await;
    Ok(())
}

/// Taints that the user asked for don't count.
fn takes_pods(node: &Value) -> bool {
    let is_passing = |taint: &Value| {
        matches!(text(&taint["key"]), "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
    };
    is_ready(node) && !items(&node["spec"]["taints"]).iter().any(is_passing)
}
