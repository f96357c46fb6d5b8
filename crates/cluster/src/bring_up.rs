//! Starting every part, each as soon as what it needs is there, until the cluster can run pods.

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

use crate::cluster::Cluster;
use crate::parts::health::{self, until};
use crate::parts::{Part, Program, metrics};
use crate::supervisor::{Started, Supervisor, log_tail};
use crate::{extras, images, roles};

/// An image archive, and what to call it in an error.
pub type Archive = (String, File);

struct BringUp<'a> {
    cluster: &'a Cluster,
    supervisor: &'a Supervisor,
    started: mpsc::UnboundedSender<Started>,
    awaited: watch::Sender<Vec<Part>>,
    on_ready: &'a dyn Fn(Part),
}

/// Fails with the log of the first part that exits, or of those that aren't ready within `limit`.
pub async fn bring_up(
    cluster: &Cluster,
    supervisor: &Supervisor,
    archives: Vec<Archive>,
    limit: Duration,
    on_ready: &dyn Fn(Part),
) -> Result<()> {
    let (started, mut starts) = mpsc::unbounded_channel();
    let this = BringUp { cluster, supervisor, started, awaited: watch::Sender::default(), on_ready };
    let first_failure = async {
        let mut failures = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(started) = starts.recv() => failures.push(started.failure()),
                Some(error) = failures.next() => return error,
            }
        }
    };
    tokio::select! {
        result = this.all(archives) => result,
        error = first_failure => Err(error),
        () = sleep(limit) => {
            let log = |&part| format!("\n{part} isn't ready. Its log ends:\n{}", log_tail(&cluster.layout.log(part), 0));
            let logs: String = this.awaited.borrow().iter().map(log).collect();
            Err(anyhow!("the cluster didn't start within {} seconds (see --timeout).{logs}", limit.as_secs()))
        }
    }
}

impl BringUp<'_> {
    async fn all(&self, archives: Vec<Archive>) -> Result<()> {
        let cluster = self.cluster;
        let client = health::admin(cluster).await?;
        let api = async {
            self.run(Part::Etcd, health::answers(cluster, Part::Etcd)).await?;
            self.run(Part::Apiserver, health::answers(cluster, Part::Apiserver)).await?;
            roles::grant(&client).await
        };
        try_join!(api, self.run(Part::Containerd, self.load(archives)))?;
        let node = format!("/api/v1/nodes/{}", cluster.node_name);
        let proxy = async {
            // kube-proxy backs off for a second or more if its Node has no address yet.
            wait_for(&client, &node, |node| node["status"]["addresses"].is_array()).await?;
            // A node may not give itself a role.
            let role = serde_json::json!({"metadata": {"labels": {"node-role.kubernetes.io/worker": ""}}});
            client.patch::<Value>(&node, plimsoll_api::Patch::Merge, &role).await?;
            self.run(Part::Proxy, self.services_work()).await
        };
        let namespace_is_usable = async {
            // A pod needs both, and the controllers make them.
            wait_for(&client, "/api/v1/namespaces/default/serviceaccounts/default", |_| true).await?;
            wait_for(&client, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt", |_| true).await
        };
        let controllers = async {
            if self.supervisor.program(Part::Controllers) == Program::Ours {
                extras::install(&client).await?;
            }
            self.run(Part::Controllers, namespace_is_usable).await
        };
        try_join!(
            controllers,
            self.run(Part::Node, wait_for(&client, &node, takes_pods)),
            self.run(Part::Scheduler, health::answers(cluster, Part::Scheduler)),
            self.run(Part::Dns, health::answers(cluster, Part::Dns)),
            self.run(Part::Metrics, metrics::register(cluster, &client)),
            proxy,
        )?;
        Ok(())
    }

    async fn run(&self, part: Part, ready: impl Future<Output = Result<()>>) -> Result<()> {
        let launch = part.launch(self.cluster, self.supervisor.program(part))?;
        let _ = self.started.send(self.supervisor.start(part, launch).await?);
        self.awaited.send_modify(|parts| parts.push(part));
        ready.await?;
        self.awaited.send_modify(|parts| parts.retain(|&other| other != part));
        (self.on_ready)(part);
        Ok(())
    }

    async fn load(&self, archives: Vec<Archive>) -> Result<()> {
        let tools = &self.cluster.tools;
        let mut built_in = File::from(memfd_create("images", MemfdFlags::CLOEXEC)?);
        built_in.write_all(&images::built_in(tools.path("busybox")?)?)?;
        built_in.rewind()?;
        health::answers(self.cluster, Part::Containerd).await?;
        for (name, file) in std::iter::once(("the built-in images".into(), built_in)).chain(archives) {
            let output = tokio::process::Command::from(images::import(tools.path("ctr")?, file)).output().await;
            images::check_import(&name, &output.context("cannot run ctr")?)?;
        }
        Ok(())
    }

    /// kube-proxy calls itself healthy before it has written any rule, so try a Service instead.
    async fn services_work(&self) -> Result<()> {
        let connect = || TcpStream::connect((self.cluster.ipv4.api_service.as_str(), 443));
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
    let items = |pointer| node.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    items("/status/conditions").any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && items("/spec/taints").all(|taint| taint["key"] != "node.kubernetes.io/not-ready")
}
