//! The supervisor's process: it brings the cluster up, runs COMMAND, and serves the control socket meanwhile.

use std::cell::{Cell, RefCell};
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::control::{self, Request, Status};
use super::init::report;
use super::plan::{self, Order, Plan, Report};
use super::publish::{self, Published};
use super::{FAILED, enter, process};
use crate::bring_up::{Archive, bring_up};
use crate::cluster::API_PORT;
use crate::parts::{Part, Program, health};
use crate::supervisor::{GRACE, Supervisor, log_tail};

struct Sandbox {
    plan: Plan,
    supervisor: Supervisor,
    published: RefCell<Vec<Published>>,
    ready: Cell<bool>,
    stop: Notify,
}

/// Returns the sandbox's exit status. Nothing is shut down in order: the end of process 1 kills all that is left.
pub fn run(plan: Plan, channel: UnixStream) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = LocalSet::new().block_on(&runtime, supervise(plan, channel));
    runtime.shutdown_background();
    result
}

async fn supervise(plan: Plan, channel: UnixStream) -> Result<u8> {
    // We share the terminal's process group, but act only on the signals that the host process passes on. A handler,
    // unlike ignoring, isn't inherited by COMMAND.
    for number in process::ENDING.into_iter().filter(|&number| !process::is_ignored(number)) {
        drop(signal(SignalKind::from_raw(number))?);
    }
    // SAFETY: the host process passed each of the plan's descriptors to us, and each is adopted once.
    let adopt = |fd| unsafe { process::adopt(fd) };
    let node = &plan.cluster.ipv4.node;
    publish::forward(adopt(plan.api_listener)?, node, API_PORT)?;
    let published = plan.listeners.iter().map(|&(fd, port)| publish::forward(adopt(fd)?, node, port));
    let published = RefCell::new(published.collect::<Result<_>>()?);
    let archives = plan.archives.iter().map(|(name, fd)| Ok((name.clone(), adopt(*fd)?.into())));
    let archives = archives.collect::<Result<_>>()?;

    let socket = control::socket(&plan.cluster.layout);
    // Bound where only root can reach it, until its mode is set.
    let draft = plan.cluster.layout.pki("socket");
    let listener = UnixListener::bind(&draft).with_context(|| format!("cannot listen on {socket}"))?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    fs::rename(draft, socket)?;

    let supervisor = Supervisor::new(&plan.cluster.layout, |part| plan::program(&plan.upstream, part));
    let sandbox = Rc::new(Sandbox { plan, supervisor, published, ready: Cell::new(false), stop: Notify::new() });
    spawn_local(sandbox.clone().serve(listener));
    let stopped = if sandbox.plan.command.is_some() { 128 + libc::SIGTERM as u8 } else { 0 };
    tokio::select! {
        status = sandbox.live(&channel, archives) => status,
        () = sandbox.stop.notified() => Ok(stopped),
    }
}

fn orders(channel: UnixStream) -> mpsc::UnboundedReceiver<Order> {
    let (sender, orders) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut parsed = BufReader::new(channel).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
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

impl Sandbox {
    fn limit(&self) -> Duration {
        Duration::from_secs(self.plan.timeout_seconds.into())
    }

    async fn live(&self, channel: &UnixStream, archives: Vec<Archive>) -> Result<u8> {
        let (plan, mut orders) = (&self.plan, orders(channel.try_clone()?));
        let on_ready = |part| report(channel, &Report::PartReady(part));
        tokio::select! {
            result = bring_up(&plan.cluster, &self.supervisor, archives, self.limit(), &on_ready) => result?,
            order = orders.recv() => return Ok(status_after(order)),
        }
        self.ready.set(true);
        report(channel, &Report::Ready(self.published.borrow().clone()));
        match orders.recv().await {
            Some(Order::Proceed) => {}
            order => return Ok(status_after(order)),
        }
        let Some(words) = &plan.command else { return Ok(status_after(orders.recv().await)) };

        let mut command = tokio::process::Command::from(enter::command(&plan.name, &plan.cluster.layout, words)?);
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

    async fn serve(self: Rc<Self>, listener: UnixListener) {
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let sandbox = self.clone();
            spawn_local(async move {
                let request = control::receive(&mut stream).await;
                let stop = matches!(request, Ok((Request::Stop, _)));
                let reply = async { sandbox.answer(request?).await }.await.map_err(|error| format!("{error:#}"));
                let _ = stream.write_all(json!(reply).to_string().as_bytes()).await;
                if stop {
                    sandbox.stop.notify_one();
                }
            });
        }
    }

    async fn answer(&self, (request, descriptor): (Request, Option<OwnedFd>)) -> Result<Value> {
        let changes_a_part = matches!(request, Request::StopPart { .. } | Request::StartPart { .. });
        ensure!(self.ready.get() || !changes_a_part, "the sandbox is still starting");
        Ok(match request {
            Request::Status => serde_json::to_value(self.status())?,
            Request::Stop => Value::Null,
            Request::Publish { port } => {
                let listener = descriptor.context("no listener came with the request")?;
                let published = publish::forward(listener, &self.plan.cluster.ipv4.node, port)?;
                self.published.borrow_mut().push(published.clone());
                json!(published)
            }
            Request::StopPart { part, kill } => {
                json!(self.supervisor.stop(part, if kill { Duration::ZERO } else { GRACE }).await?)
            }
            Request::StartPart { part, program, args, wait } => {
                json!(self.start_part(part, program, args, wait).await?)
            }
        })
    }

    async fn start_part(&self, part: Part, program: Option<Program>, args: Vec<String>, wait: bool) -> Result<()> {
        let cluster = &self.plan.cluster;
        let mut launch = part.launch(cluster, program.unwrap_or(self.supervisor.program(part)))?;
        launch.args.extend(args);
        let started = self.supervisor.start(part, launch).await?;
        if !wait {
            return Ok(());
        }
        tokio::select! {
            result = health::answers(cluster, part) => result,
            error = started.failure() => self.supervisor.stop(part, Duration::ZERO).await.and(Err(error)),
            () = sleep(self.limit()) => {
                Err(anyhow!("{part} runs but doesn't answer. Its log ends:\n{}", log_tail(&cluster.layout.log(part), 0)))
            }
        }
    }

    fn status(&self) -> Status {
        let cluster = &self.plan.cluster;
        Status {
            name: self.plan.name.clone(),
            folder: cluster.layout.root().into(),
            kubeconfig: cluster.layout.file("kubeconfig"),
            logs: self.plan.logs.clone(),
            ready: self.ready.get(),
            pid: std::process::id(),
            node_name: cluster.node_name.clone(),
            node_ip: cluster.ipv4.node.clone(),
            published: self.published.borrow().clone(),
            parts: self.supervisor.status(),
        }
    }
}
