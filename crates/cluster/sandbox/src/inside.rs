//! The supervisor's process: it brings the cluster up, runs COMMAND, and serves the control socket
//! meanwhile.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::fleet::Fleet;
use super::init::report;
use super::plan::{Order, Plan, Report};
use super::publish::{self, Published};
use super::status::{Node, Status};
use super::{FAILED, enter, export, network, process};
use plimsoll_host::cluster::{API_PORT, BALANCER_PORT, LOOPBACK};
use plimsoll_host::control::{self, Request};
use plimsoll_host::host::Host;
use plimsoll_host::host::bring_up::{Archive, bring_up};
use plimsoll_host::supervisor::GRACE;

struct Sandbox<'a> {
    plan: &'a Plan,
    nodes: Nodes<'a>,
    published: RefCell<Vec<Published>>,
    ready: Cell<bool>,
}

enum Nodes<'a> {
    One(Box<Host>),
    Several(Fleet<'a>),
}

/// Returns the sandbox's exit status. Nothing is shut down in order: the end of process 1 kills all
/// that is left.
pub fn run(plan: &Plan, channel: &UnixStream) -> Result<u8> {
    let log = File::options()
        .create(true)
        .append(true)
        .open(plan.cluster.layout.file("logs/host.log"))?;
    let _log = plimsoll_base::logging::start_to(Box::new(log), 0, Default::default());
    plimsoll_host::util::block_on(supervise(plan, channel))
}

async fn supervise(plan: &Plan, channel: &UnixStream) -> Result<u8> {
    // We share the terminal's process group, but act only on the signals that the host process
    // passes on. A handler, unlike ignoring, isn't inherited by COMMAND.
    for number in process::ENDING
        .into_iter()
        .filter(|&number| !process::is_ignored(number))
    {
        drop(signal(SignalKind::from_raw(number))?);
    }
    // SAFETY: the host process passed each of the plan's descriptors to us, and each is adopted
    // once.
    let adopt = |fd| unsafe { process::adopt(fd) };
    publish::forward(
        adopt(plan.api_listener)?,
        LOOPBACK,
        if plan.nodes > 1 {
            BALANCER_PORT
        } else {
            API_PORT
        },
    )?;
    let published = plan
        .listeners
        .iter()
        .map(|&(fd, port)| publish::forward(adopt(fd)?, network::address(0), port));
    let published = RefCell::new(published.collect::<Result<_>>()?);
    let archives = plan
        .archives
        .iter()
        .map(|(name, fd)| Ok((name.clone(), adopt(*fd)?.into())));
    let archives = archives.collect::<Result<_>>()?;

    let nodes = match plan.nodes {
        1 => Nodes::One(
            export::write(plan, &plan.cluster.layout)
                .and_then(|()| Host::new(plan.cluster.clone()))?
                .into(),
        ),
        _ => Nodes::Several(Fleet::new(plan)),
    };
    let (sandbox, listener) = (
        Sandbox {
            plan,
            nodes,
            published,
            ready: Cell::new(false),
        },
        control::listen(plan.cluster.layout.root())?,
    );
    let stopped = if plan.command.is_some() {
        128 + libc::SIGTERM as u8
    } else {
        0
    };
    tokio::select! {
        status = Box::pin(sandbox.live(channel, archives)) => status,
        Err(error) = Box::pin(sandbox.attend()) => Err(error),
        served = control::serve(listener, async |request, fd| sandbox.answer(request, fd).await) => served.map(|()| stopped),
    }
}

fn orders(channel: UnixStream) -> mpsc::UnboundedReceiver<Order> {
    let (sender, orders) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut parsed = BufReader::new(channel)
            .lines()
            .map_while(|line| serde_json::from_str(&line.ok()?).ok());
        parsed.try_for_each(|order| sender.send(order))
    });
    orders
}

/// The status with which an order, other than to proceed, ends the sandbox.
fn status_after(order: Option<Order>) -> u8 {
    match order {
        Some(Order::Signal { number, .. }) => 128 + number as u8,
        _ => FAILED,
    }
}

impl Sandbox<'_> {
    fn limit(&self) -> Duration {
        Duration::from_secs(self.plan.timeout_seconds.into())
    }

    async fn live(&self, channel: &UnixStream, archives: Vec<Archive>) -> Result<u8> {
        let (plan, mut orders) = (self.plan, orders(channel.try_clone()?));
        let on_ready = |part| report(channel, &Report::PartReady(part));
        let start = async {
            match &self.nodes {
                Nodes::One(host) => {
                    bring_up(host, archives, Some(self.limit()), &|part| {
                        on_ready(part.to_string())
                    })
                    .await
                }
                Nodes::Several(fleet) => fleet.bring_up(archives, self.limit(), &on_ready).await,
            }
        };
        tokio::select! {
            result = start => result?,
            order = orders.recv() => return Ok(status_after(order)),
        }
        self.ready.set(true);
        report(channel, &Report::Ready(self.published.borrow().clone()));
        match orders.recv().await {
            Some(Order::Proceed) => {}
            order => return Ok(status_after(order)),
        }
        let Some(words) = &plan.command else {
            return Ok(status_after(orders.recv().await));
        };

        let mut command =
            tokio::process::Command::from(enter::command(&plan.name, &plan.cluster.layout, words)?);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => return Ok(enter::not_started(command.as_std(), &error)),
        };
        let order = loop {
            tokio::select! {
                status = child.wait() => return Ok(process::exit_code(status?)),
                order = orders.recv() => if !matches!(order, Some(Order::Signal { from_terminal: true, .. })) {
                    break order;
                },
            }
        };
        if let Some(Order::Signal { number, .. }) = order
            && let Some(signal) = Signal::from_named_raw(number)
            && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
            && kill_process(pid, signal).is_ok()
            && let Ok(status) = timeout(GRACE, child.wait()).await
        {
            return Ok(process::exit_code(status?));
        }
        Ok(status_after(order))
    }

    async fn attend(&self) -> Result<()> {
        match &self.nodes {
            Nodes::Several(fleet) => fleet.attend().await,
            Nodes::One(host) => tokio::select! {
                ended = host.attend() => ended,
                () = export::keep(self.plan, std::slice::from_ref(&host.cluster.layout)) => Ok(()),
            },
        }
    }

    async fn answer(&self, request: Request, descriptor: Option<OwnedFd>) -> Result<Value> {
        let (node, request) = match request {
            Request::Status => return Ok(json!(self.status())),
            Request::Publish { port } => {
                let listener = descriptor.context("no listener came with the request")?;
                let published = publish::forward(listener, network::address(0), port)?;
                self.published.borrow_mut().push(published.clone());
                return Ok(json!(published));
            }
            Request::ForNode(node, request) => (node, *request),
            request => (network::node_name(0), request),
        };
        match (&self.nodes, request) {
            (Nodes::One(host), request) if node == host.cluster.node.name => {
                host.answer(request, self.limit()).await
            }
            (Nodes::One(_), _) => bail!("it has no node named {node}"),
            (Nodes::Several(fleet), request) => {
                ensure!(self.ready.get(), "it is still starting");
                match request {
                    Request::StopNode(node) => fleet
                        .cut_power(fleet.number(&node)?)
                        .await
                        .map(|()| Value::Null),
                    Request::StartNode(node) => fleet
                        .boot(fleet.number(&node)?, vec!["up".into()])
                        .await
                        .map(|()| Value::Null),
                    Request::Describe | Request::DescribeWithKeys => {
                        bail!(
                            "this is no node: try `plimsoll sandbox exec {} --node node0`",
                            self.plan.name
                        )
                    }
                    request => fleet.ask(fleet.number(&node)?, request).await,
                }
            }
        }
    }

    fn status(&self) -> Status {
        let (layout, node_name, node_ip) = (
            &self.plan.cluster.layout,
            network::node_name(0),
            network::address(0),
        );
        let (nodes, parts) = match &self.nodes {
            Nodes::Several(fleet) => (fleet.nodes(), Default::default()),
            Nodes::One(host) => {
                let node = Node {
                    name: node_name.clone(),
                    ip: node_ip,
                    role: host.cluster.node.role,
                    on: true,
                };
                (vec![node], host.supervisor.status())
            }
        };
        Status {
            name: self.plan.name.clone(),
            folder: layout.root().into(),
            kubeconfig: layout.file("kubeconfig"),
            logs: self.plan.logs.clone(),
            ready: self.ready.get(),
            pid: std::process::id(),
            node_name,
            node_ip,
            nodes,
            published: self.published.borrow().clone(),
            parts,
        }
    }
}
