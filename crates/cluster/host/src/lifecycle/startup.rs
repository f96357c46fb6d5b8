//! Starting every part as soon as what it needs is there, until the node can run pods.
//!
//! Two chains run side by side:
//!
//! - On a control-plane node: etcd, then the API server, and then the controllers, the scheduler
//!   and the metrics server.
//! - On every node: containerd and its images, then the node agent and CoreDNS, and kube-proxy once
//!   the Node has an address.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use plimsoll_api::Client;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio::try_join;

use crate::api::{is_ready, items, node_path, text};
use crate::config::{HostConfig, Part, Program};
use crate::etcd::Etcd;
use crate::host::Host;
use crate::objects::{manifests, rbac, system_namespace};
use crate::parts::images::ImageArchive;
use crate::parts::{PartCommand, StartedPart, health, metrics, proxy};
use crate::pki::tokens::{self, ServiceAccount};
use crate::pki::{certificates, kubeconfig};
use crate::state::{cluster_info, node_records};
use crate::util::{exists, log_tail, retry_forever, wait_until};
use crate::{keys, membership, versions};

/// How long a lasting node's agent, CoreDNS and kube-proxy wait for its own API server. If they
/// started without one, they would back off and so start later.
const API_SERVER_WAIT: Duration = Duration::from_secs(15);
const LABEL_TIMEOUT: Duration = Duration::from_secs(5);

struct Startup<'a> {
    host: &'a Host,
    config: &'a HostConfig,
    /// Each part that starts is sent here, so that its failure is noticed.
    started: mpsc::UnboundedSender<StartedPart>,
    /// The parts that have started and aren't ready yet.
    pending: RefCell<Vec<Part>>,
    on_ready: &'a dyn Fn(Part),
}

/// Starts the parts, loads the `archives`, and returns when the node can run pods.
///
/// With a `limit`, it fails with the log of the first part that exits, or of those that aren't
/// ready in time. Without one, it waits for whatever may yet recover.
pub async fn start_parts(
    host: &Host,
    archives: Vec<ImageArchive>,
    limit: Option<Duration>,
    on_ready: &dyn Fn(Part),
) -> Result<()> {
    let (started, starts) = mpsc::unbounded_channel();
    let startup = Startup {
        host,
        config: &host.config,
        started,
        pending: RefCell::default(),
        on_ready,
    };
    let time_limit = limit.unwrap_or_default();
    tokio::select! {
        result = Box::pin(startup.start_all(archives)) => result?,
        error = first_failure(starts), if limit.is_some() => return Err(error),
        () = sleep(time_limit), if limit.is_some() => return Err(startup.timed_out(time_limit)),
    }
    host.ready.set(true);
    Ok(())
}

async fn first_failure(mut starts: mpsc::UnboundedReceiver<StartedPart>) -> anyhow::Error {
    let mut failures = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(started) = starts.recv() => failures.push(started.failure()),
            Some(error) = failures.next() => return error,
        }
    }
}

impl Startup<'_> {
    async fn start_all(&self, archives: Vec<ImageArchive>) -> Result<()> {
        let api_is_up = watch::Sender::new(!self.config.is_control_plane());
        let control_plane = async {
            if self.config.is_control_plane() {
                self.start_etcd().await?;
                let admin = self.start_api_server().await?;
                api_is_up.send_replace(true);
                self.start_api_clients(&admin).await?;
            }
            Ok(())
        };
        let node = async {
            let (has_built_in_images, client) = try_join!(
                self.start(Part::Containerd, vec![], self.load_images(archives)),
                self.node_client(api_is_up.subscribe()).map(Ok)
            )?;
            // The disk may be full. The images from the last start will do until the agent has
            // freed some space.
            let load_later = async {
                if !has_built_in_images {
                    retry_forever("load the built-in images", || self.import_built_in()).await;
                }
                Ok(())
            };
            try_join!(self.start_node_parts(&client), load_later)
        };
        try_join!(Box::pin(control_plane), Box::pin(node)).map(drop)
    }

    /// Returns once this node's member has a vote and a quorum.
    async fn start_etcd(&self) -> Result<()> {
        let config = self.config;
        let state = self.host.state();
        let others = membership::other_servers(config, &state.servers);
        let prepare = || membership::prepare(config, &others, state.has_etcd_data);
        let first_flags = retry_forever("enter etcd", prepare).await;
        let has_quorum = async {
            if !others.is_empty() {
                retry_forever("get a vote in etcd", || {
                    membership::promote(config, &others)
                })
                .await;
            }
            health::wait_until_healthy(config, Part::Etcd).await
        };
        self.start(Part::Etcd, first_flags, has_quorum).await?;
        let record = || async { self.host.update_state(|state| state.has_etcd_data = true) };
        retry_forever("note that etcd has data", record).await;
        Ok(())
    }

    /// Also creates what the other parts need in order to call the API. Returns an administrator's
    /// client.
    async fn start_api_server(&self) -> Result<Client> {
        let config = self.config;
        if config.is_lasting() {
            versions::report::ensure_no_downgrade(self.host).await?;
            retry_forever("take up the cluster's keys", || {
                keys::reconciler::prepare(self.host)
            })
            .await;
        }
        self.start_and_wait(Part::Apiserver).await?;
        let admin = kubeconfig::admin_client(&config.layout).await?;

        // A webhook for namespaces may itself be waiting for the scheduler, so this may fail. A
        // duty tries again.
        let label = system_namespace::allow_privileged_pods(config, &admin);
        let _ = timeout(LABEL_TIMEOUT, label).await;

        let grant_access = || async {
            try_join!(
                rbac::install(config, &admin),
                self.write_token(&admin, tokens::PROXY),
                self.write_token(&admin, tokens::DNS)
            )
        };
        retry_forever("set up the parts' roles", grant_access).await;

        let state = self.host.state();
        if state.restored {
            let announce = || async {
                cluster_info::announce_restore(&config.layout, &admin, &state).await?;
                self.host.update_state(|state| state.restored = false)
            };
            retry_forever("announce the restore", announce).await;
        }
        Ok(admin)
    }

    async fn write_token(&self, admin: &Client, account: ServiceAccount) -> Result<()> {
        let layout = &self.config.layout;
        let path = layout.pki(&account.file());
        let token = account.request_token(admin, None).await?;
        match layout.write(&path, &token) {
            // The disk may be full, and then the previous token will do.
            Err(_) if exists(&path) => Ok(()),
            outcome => outcome,
        }
    }

    /// Starts the rest of the control plane, and records this node.
    async fn start_api_clients(&self, admin: &Client) -> Result<()> {
        try_join!(
            self.start_controllers(admin),
            self.record_node(admin).map(Ok),
            self.start_and_wait(Part::Scheduler),
            self.start(Part::Metrics, vec![], metrics::register(self.config, admin))
        )?;
        Ok(())
    }

    async fn start_controllers(&self, admin: &Client) -> Result<()> {
        if self.config.program(Part::Controllers) == Program::Ours {
            retry_forever("install the controllers' objects", || {
                manifests::install(admin)
            })
            .await;
        }
        // A pod needs both of these, and the controllers create them.
        let namespace_is_usable = async {
            for path in [
                "/api/v1/namespaces/default/serviceaccounts/default",
                "/api/v1/namespaces/default/configmaps/kube-root-ca.crt",
            ] {
                wait_for(admin, path, |_| true).await;
            }
            Ok(())
        };
        self.start(Part::Controllers, vec![], namespace_is_usable)
            .await
    }

    async fn record_node(&self, admin: &Client) {
        let HostConfig { layout, node, .. } = self.config;
        let path = node_path(&node.name);
        wait_for(admin, &path, |_| true).await;
        let register = || async {
            let etcd = Etcd::local(layout).await?;
            let object: Value = admin.get(&path).await?;
            node_records::register(&etcd, admin, node, text(&object["metadata"]["uid"])).await
        };
        retry_forever("record this node", register).await;
    }

    /// Waits for the API server and for the node's credentials, and returns a client that calls as
    /// the node.
    async fn node_client(&self, mut api_is_up: watch::Receiver<bool>) -> Client {
        let layout = &self.config.layout;
        let limit = if self.config.is_lasting() {
            API_SERVER_WAIT
        } else {
            Duration::MAX
        };
        let _ = timeout(limit, api_is_up.wait_for(|is_up| *is_up)).await;

        let mut files: Vec<_> = certificates::for_node(self.config)
            .iter()
            .map(|spec| spec.path(layout))
            .collect();
        files.extend([tokens::PROXY, tokens::DNS].map(|account| layout.pki(&account.file())));
        wait_until(|| async { files.iter().all(|file| exists(file)) }).await;
        retry_forever("load the node's certificate", || {
            kubeconfig::client(layout, "node")
        })
        .await
    }

    async fn start_node_parts(&self, client: &Client) -> Result<()> {
        let config = self.config;
        let path = node_path(&config.node.name);
        let proxy = async {
            // kube-proxy backs off for a second or more if its Node has no address yet.
            wait_for(client, &path, |node| node["status"]["addresses"].is_array()).await;
            if config.is_lasting() {
                proxy::remove_empty_endpoint_chains(config).await;
            }
            self.start(Part::Proxy, vec![], self.wait_for_services().map(Ok))
                .await
        };
        let agent_is_ready = async {
            // A Node that was Ready before this start may still say so, so the agent itself is
            // asked first.
            if config.is_lasting() {
                health::wait_until_healthy(config, Part::Node).await?;
            }
            wait_for(client, &path, accepts_pods).await;
            Ok(())
        };
        try_join!(
            self.start(Part::Node, vec![], agent_is_ready),
            self.start_and_wait(Part::Dns),
            proxy
        )?;
        Ok(())
    }

    /// kube-proxy reports itself healthy before it has written any rule, so we try a Service
    /// instead.
    async fn wait_for_services(&self) {
        let is_reachable = || async {
            let connect = TcpStream::connect((self.config.node.ipv4.api_service(), 443));
            matches!(timeout(Duration::from_millis(50), connect).await, Ok(Ok(_)))
        };
        wait_until(is_reachable).await;
    }

    /// Returns whether the built-in images were loaded too. A lasting node goes on without them.
    async fn load_images(&self, archives: Vec<ImageArchive>) -> Result<bool> {
        health::wait_until_healthy(self.config, Part::Containerd).await?;
        let has_built_in = match self.import_built_in().await {
            Ok(()) => true,
            Err(_) if self.config.is_lasting() => false,
            Err(error) => return Err(error),
        };
        for archive in archives {
            archive.import(self.config).await?;
        }
        Ok(has_built_in)
    }

    async fn import_built_in(&self) -> Result<()> {
        let archive = ImageArchive::built_in(self.config.tools.path("busybox")?).await?;
        archive.import(self.config).await
    }

    /// Starts a part, and waits until its health check passes.
    async fn start_and_wait(&self, part: Part) -> Result<()> {
        let healthy = health::wait_until_healthy(self.config, part);
        self.start(part, vec![], healthy).await
    }

    /// Starts a part, and waits for `ready`. The part is started with `first_flags` only until it
    /// is ready.
    async fn start<T>(
        &self,
        part: Part,
        first_flags: Vec<String>,
        ready: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let command = PartCommand::new(self.config, part, self.config.program(part)).await?;
        let mut first_command = command.clone();
        first_command.args.extend(first_flags);
        let started = self.host.supervisor.start(part, first_command).await?;
        let restart_command = started.command.clone();
        let _ = self.started.send(started);

        self.pending.borrow_mut().push(part);
        let outcome = Box::pin(ready).await?;
        restart_command.send_replace(command);
        self.pending.borrow_mut().retain(|&other| other != part);
        (self.on_ready)(part);
        Ok(outcome)
    }

    fn timed_out(&self, limit: Duration) -> anyhow::Error {
        let mut logs = String::new();
        for &part in self.pending.borrow().iter() {
            let tail = log_tail(&self.config.layout.log(part), 0);
            logs += &format!("\n{part} isn't ready. Its log ends:\n{tail}");
        }
        let seconds = limit.as_secs();
        anyhow!("the cluster didn't start within {seconds} seconds (see --timeout).{logs}")
    }
}

/// Waits until the object at `path` exists and meets the condition.
async fn wait_for(client: &Client, path: &str, condition: impl Fn(&Value) -> bool) {
    let is_met = || async {
        let object = client.get::<Value>(path).await;
        object.is_ok_and(|object| condition(&object))
    };
    wait_until(is_met).await;
}

/// Whether a Node is Ready and has lost the taints for not being so. Taints that the user asked for
/// are ignored.
fn accepts_pods(node: &Value) -> bool {
    let is_transient = |taint: &Value| {
        matches!(
            text(&taint["key"]),
            "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable"
        )
    };
    is_ready(node) && !items(&node["spec"]["taints"]).iter().any(is_transient)
}
