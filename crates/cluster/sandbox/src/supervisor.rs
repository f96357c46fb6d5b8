//! The supervisor's process. It starts the cluster, runs COMMAND, and serves the control socket
//! meanwhile.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_host::config::{API_PORT, BALANCER_PORT, LOOPBACK, Part};
use plimsoll_host::control::{self, ControlRequest};
use plimsoll_host::embed::{self, Host, ImageArchive, STOP_GRACE};
use plimsoll_host::util::block_on;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::isolation::network;
use crate::isolation::process::{self, FAILED};
use crate::multi_node::MultiNode;
use crate::publish::{self, PublishedPort};
use crate::spec::{self, LauncherMessage, SandboxSpec, SupervisorMessage};
use crate::status::{SandboxNode, SandboxStatus};
use crate::{kubeconfigs, user_command};

struct Sandbox<'a> {
    spec: &'a SandboxSpec,
    nodes: Nodes<'a>,
    published: RefCell<Vec<PublishedPort>>,
    ready: Cell<bool>,
}

enum Nodes<'a> {
    One(Box<Host>),
    Several(MultiNode<'a>),
}

/// Returns the sandbox's exit status. Nothing is shut down in order, since the end of init kills
/// all that is left.
pub fn run(spec: &SandboxSpec, channel: &UnixStream) -> Result<u8> {
    let log = File::options()
        .create(true)
        .append(true)
        .open(spec.config.layout.file("logs/host.log"))?;
    let _log = plimsoll_base::logging::start_to(Box::new(log), 0, Default::default());
    block_on(supervise(spec, channel))
}

async fn supervise(spec: &SandboxSpec, channel: &UnixStream) -> Result<u8> {
    // We share the terminal's process group, but act only on the signals that the launcher passes
    // on. We install handlers and don't ignore the signals, because COMMAND would inherit that.
    for number in process::TERMINATION_SIGNALS {
        if !process::is_ignored(number) {
            drop(signal(SignalKind::from_raw(number))?);
        }
    }
    // SAFETY: the launcher passed each of these descriptors to us, and each is adopted once.
    let adopt = |fd| unsafe { process::adopt(fd) };
    let api_port = if spec.has_several_nodes() {
        BALANCER_PORT
    } else {
        API_PORT
    };
    publish::forward(adopt(spec.inherited.api_listener)?, LOOPBACK, api_port)?;
    let mut published = Vec::new();
    for &(fd, port) in &spec.inherited.listeners {
        published.push(publish::forward(adopt(fd)?, network::address(0), port)?);
    }
    let mut archives = Vec::new();
    for (name, fd) in &spec.inherited.archives {
        archives.push(ImageArchive {
            name: name.clone(),
            file: adopt(*fd)?.into(),
        });
    }

    let nodes = if spec.has_several_nodes() {
        Nodes::Several(MultiNode::new(spec))
    } else {
        kubeconfigs::write(spec, &spec.config.layout)?;
        Nodes::One(Box::new(Host::new(spec.config.clone())?))
    };
    let sandbox = Sandbox {
        spec,
        nodes,
        published: RefCell::new(published),
        ready: Cell::new(false),
    };
    let listener = control::listen(spec.config.layout.root())?;
    let answer = async |request, fd| sandbox.answer(request, fd).await;
    let status_when_stopped = match spec.command {
        Some(_) => process::signal_exit_code(libc::SIGTERM),
        None => 0,
    };
    tokio::select! {
        status = Box::pin(sandbox.run(channel, archives)) => status,
        Err(error) = Box::pin(sandbox.run_duties()) => Err(error),
        served = control::serve(listener, answer) => served.map(|()| status_when_stopped),
    }
}

fn launcher_messages(channel: UnixStream) -> mpsc::UnboundedReceiver<LauncherMessage> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        spec::messages(channel).try_for_each(|message| sender.send(message))
    });
    receiver
}

/// The exit status for a message that ends the sandbox. `None` means that the launcher is gone.
fn status_after(message: Option<LauncherMessage>) -> u8 {
    match message {
        Some(LauncherMessage::Signal(signal)) => process::signal_exit_code(signal.number),
        _ => FAILED,
    }
}

/// Runs COMMAND, and returns its status. A signal is passed on to it, and then it has a few seconds
/// to end.
async fn run_command(
    command: std::process::Command,
    messages: &mut mpsc::UnboundedReceiver<LauncherMessage>,
) -> Result<u8> {
    let mut command = tokio::process::Command::from(command);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(user_command::report_spawn_error(command.as_std(), &error)),
    };
    let message = loop {
        tokio::select! {
            status = child.wait() => return Ok(process::exit_code(status?)),
            message = messages.recv() => match message {
                // COMMAND has got this signal too, and decides what it means.
                Some(LauncherMessage::Signal(signal)) if signal.from_terminal => {}
                message => break message,
            },
        }
    };
    if let Some(LauncherMessage::Signal(received)) = message
        && let Some(signal) = Signal::from_named_raw(received.number)
        && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        && kill_process(pid, signal).is_ok()
        && let Ok(status) = timeout(STOP_GRACE, child.wait()).await
    {
        return Ok(process::exit_code(status?));
    }
    Ok(status_after(message))
}

impl Sandbox<'_> {
    /// Starts the cluster and then COMMAND, and returns the sandbox's exit status.
    async fn run(&self, channel: &UnixStream, archives: Vec<ImageArchive>) -> Result<u8> {
        let spec = self.spec;
        let mut messages = launcher_messages(channel.try_clone()?);
        tokio::select! {
            result = self.start_cluster(channel, archives) => result?,
            message = messages.recv() => return Ok(status_after(message)),
        }
        self.ready.set(true);
        spec::send(
            channel,
            &SupervisorMessage::Ready(self.published.borrow().clone()),
        );
        match messages.recv().await {
            Some(LauncherMessage::Proceed) => {}
            message => return Ok(status_after(message)),
        }
        let Some(words) = &spec.command else {
            return Ok(status_after(messages.recv().await));
        };
        let command = user_command::new(&spec.name, &spec.config.layout, words)?;
        run_command(command, &mut messages).await
    }

    async fn start_cluster(&self, channel: &UnixStream, archives: Vec<ImageArchive>) -> Result<()> {
        let report_ready = |name| spec::send(channel, &SupervisorMessage::PartReady(name));
        match &self.nodes {
            Nodes::One(host) => {
                let on_ready = |part: Part| report_ready(part.to_string());
                embed::start_parts(host, archives, Some(self.spec.timeout()), &on_ready).await
            }
            Nodes::Several(nodes) => nodes.start(archives, &report_ready).await,
        }
    }

    async fn run_duties(&self) -> Result<()> {
        let sources = std::slice::from_ref(&self.spec.config.layout);
        match &self.nodes {
            Nodes::Several(nodes) => nodes.run_duties().await,
            Nodes::One(host) => tokio::select! {
                ended = embed::run_duties(host) => ended,
                () = kubeconfigs::keep_current(self.spec, sources) => Ok(()),
            },
        }
    }

    async fn answer(&self, request: ControlRequest, descriptor: Option<OwnedFd>) -> Result<Value> {
        match request {
            ControlRequest::Status => Ok(json!(self.status())),
            ControlRequest::Publish { port } => {
                let listener = descriptor.context("no listener came with the request")?;
                let published = publish::forward(listener, network::address(0), port)?;
                self.published.borrow_mut().push(published.clone());
                Ok(json!(published))
            }
            ControlRequest::ForNode(node, request) => self.answer_for(&node, *request).await,
            request => self.answer_for(&network::node_name(0), request).await,
        }
    }

    /// Answers a request that concerns one node.
    async fn answer_for(&self, node: &str, request: ControlRequest) -> Result<Value> {
        let nodes = match &self.nodes {
            Nodes::One(host) => {
                ensure!(
                    node == self.spec.config.node.name,
                    "it has no node named {node}"
                );
                return embed::answer(host, request, self.spec.timeout()).await;
            }
            Nodes::Several(nodes) => nodes,
        };
        ensure!(self.ready.get(), "it is still starting");
        match request {
            ControlRequest::StopNode(node) => nodes.cut_power(nodes.number(&node)?).await?,
            ControlRequest::StartNode(node) => {
                nodes.boot(nodes.number(&node)?, vec!["up".into()]).await?
            }
            ControlRequest::Describe | ControlRequest::DescribeWithKeys => bail!(
                "this is no node: try `plimsoll sandbox exec {} --node node0`",
                self.spec.name
            ),
            request => return nodes.ask(nodes.number(node)?, request).await,
        }
        Ok(Value::Null)
    }

    fn status(&self) -> SandboxStatus {
        let layout = &self.spec.config.layout;
        let node_name = network::node_name(0);
        let node_ip = network::address(0);
        let (nodes, parts) = match &self.nodes {
            Nodes::Several(nodes) => (nodes.status(), Default::default()),
            Nodes::One(host) => {
                let node = SandboxNode {
                    name: node_name.clone(),
                    ip: node_ip,
                    role: self.spec.config.node.role,
                    on: true,
                };
                (vec![node], host.describe().parts)
            }
        };
        SandboxStatus {
            name: self.spec.name.clone(),
            folder: layout.root().into(),
            kubeconfig: layout.file("kubeconfig"),
            logs: self.spec.logs.clone(),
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
