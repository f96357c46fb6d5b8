//! A sandbox's several nodes: their disks, their power, and joining them into a cluster by the real
//! commands.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::host::spawn_in_namespaces;
use super::network::{self, node_name};
use super::plan::Plan;
use super::status::Node;
use super::{cgroups, export, machine, mounts};
use plimsoll_host::cluster::Role;
use plimsoll_host::control::{Connection, Request};
use plimsoll_host::host::balancer::Balancer;
use plimsoll_host::host::bring_up::Archive;
use plimsoll_host::host::{self, Description};
use plimsoll_host::joining::token::Token;
use plimsoll_host::layout::{Layout, exists};
use plimsoll_host::objects::shared::Known;
use plimsoll_host::supervisor::{State, log_tail};
use plimsoll_host::util::{joined, pause, persist, until};
use plimsoll_host::{commands, credentials, parts};

pub const FOLDER: &str = "nodes";

pub fn node_folder(sandbox: &Layout, node: &str) -> Layout {
    Layout::throwaway(sandbox.file(&format!("{FOLDER}/{node}")))
}

pub struct Fleet<'a> {
    plan: &'a Plan,
    /// Each node's process 1, while it has power.
    machines: Vec<Mutex<Option<Child>>>,
    /// The nodes that the start still waits for.
    awaited: RefCell<Vec<u8>>,
    /// Whether there are kubeconfigs yet.
    exported: watch::Sender<bool>,
}

impl<'a> Fleet<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let machines = (0..plan.nodes).map(|_| Mutex::default()).collect();
        Self {
            plan,
            machines,
            awaited: RefCell::default(),
            exported: watch::Sender::new(false),
        }
    }

    fn folder(&self, number: u8) -> Layout {
        node_folder(&self.plan.cluster.layout, &node_name(number))
    }

    /// The node's data folder, as we see it.
    fn data(&self, number: u8) -> Layout {
        Layout::throwaway(self.folder(number).file("data"))
    }

    fn log(&self, number: u8, part: impl std::fmt::Display) -> String {
        self.plan
            .cluster
            .layout
            .file(&format!("logs/{}/{part}.log", node_name(number)))
    }

    fn role(&self, number: u8) -> Role {
        if number < self.plan.control_planes {
            Role::ControlPlane
        } else {
            Role::Worker
        }
    }

    pub fn number(&self, name: &str) -> Result<u8> {
        (0..self.plan.nodes)
            .find(|&number| node_name(number) == name)
            .with_context(|| format!("it has no node named {name}"))
    }

    pub fn nodes(&self) -> Vec<Node> {
        let is_on = |number: u8| {
            self.machines[usize::from(number)]
                .try_lock()
                .is_ok_and(|machine| machine.is_some())
        };
        let node = |number| Node {
            name: node_name(number),
            ip: network::address(number),
            role: self.role(number),
            on: is_on(number),
        };
        (0..self.plan.nodes).map(node).collect()
    }

    /// What the sandbox's own namespace needs for kubectl, pods' addresses and Services.
    pub async fn attend(&self) -> Result<()> {
        let (hub, sources) = (
            &self.plan.cluster,
            Vec::from_iter((0..self.plan.nodes).map(|number| self.data(number))),
        );
        self.exported
            .subscribe()
            .wait_for(|exported| *exported)
            .await?;
        let known = watch::Sender::new(Known {
            servers: (0..self.plan.control_planes)
                .map(network::address)
                .collect(),
            ..Known::default()
        });
        Balancer::start(
            &hub.layout,
            &hub.node.name,
            Some(network::address(0)),
            known.subscribe(),
        )?;
        let admin = credentials::client(&hub.layout, "admin").await?;
        tokio::spawn(plimsoll_base::memory::give_back());
        tokio::join!(
            export::keep(self.plan, &sources),
            host::routes::follow(hub, &admin)
        );
        Ok(())
    }

    pub async fn bring_up(
        &self,
        archives: Vec<Archive>,
        limit: Duration,
        on_ready: &dyn Fn(String),
    ) -> Result<()> {
        let Ok(result) = timeout(limit, Box::pin(self.form(archives, on_ready))).await else {
            let log = |&number| {
                format!(
                    "\n{} isn't ready. Its log ends:\n{}",
                    node_name(number),
                    log_tail(self.log(number, "host").as_ref(), 0)
                )
            };
            let logs: String = self.awaited.borrow().iter().map(log).collect();
            bail!(
                "the cluster didn't start within {} seconds (see --timeout).{logs}",
                limit.as_secs()
            );
        };
        result
    }

    async fn form(&self, archives: Vec<Archive>, on_ready: &dyn Fn(String)) -> Result<()> {
        let (hub, first) = (&self.plan.cluster, self.first_options(archives)?);
        let start = async |number, command: Vec<String>| {
            self.make_disks(number)?;
            let addresses = network::renumbered(&hub.node, number).each(|family| family.node);
            self.boot(
                number,
                [
                    command,
                    first.clone(),
                    vec![format!("--node-ip={addresses}")],
                ]
                .concat(),
            )
            .await?;
            self.awaited.borrow_mut().push(number);
            self.until_ready(number).await?;
            self.awaited.borrow_mut().retain(|&other| other != number);
            on_ready(node_name(number));
            Ok(())
        };
        let up = vec![
            "up".into(),
            format!("--pod-cidr={}", hub.node.each(|family| family.pods)),
            format!("--service-cidr={}", hub.node.each(|family| family.services)),
            format!("--cert-lifetime={}s", hub.node.cert_lifetime_seconds),
            format!("--pod-security={}", hub.node.pod_security),
        ];
        let others = async {
            until(|| async { exists(&self.data(0).file("node.json")) }).await;
            export::write(self.plan, &self.data(0))?;
            self.exported.send_replace(true);
            let admin = credentials::client(&hub.layout, "admin").await?;
            // Before that, a newcomer would take node0's range, and find no roles.
            let has_range = || async {
                admin
                    .get_text("/api/v1/nodes/node0")
                    .await
                    .is_ok_and(|node| node.contains("\"podCIDR\""))
            };
            until(has_range).await;
            let join = async |number| {
                let (role, first) = (self.role(number), self.data(0));
                let token = persist("make a token", || {
                    Token::create(&first, &admin, role, Duration::from_secs(3600))
                })
                .await;
                start(
                    number,
                    commands::join_args(&first, network::address(0), &token, role)?,
                )
                .await
            };
            try_join_all((1..self.plan.nodes).map(join)).await
        };
        tokio::try_join!(start(0, up), others).map(drop)
    }

    /// Those that a node keeps from its first start.
    fn first_options(&self, archives: Vec<Archive>) -> Result<Vec<String>> {
        let layout = &self.plan.cluster.layout;
        let mut config =
            json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
        parts::node::keep_to_a_sandbox(&mut config, layout);
        layout.write(&layout.config("node.yaml"), &config.to_string())?;
        let given = (0..)
            .map(|number| layout.config(&format!("node.d/{number:03}-option.conf")))
            .take_while(|file| exists(file));
        let mut options: Vec<_> = [layout.config("node.yaml")]
            .into_iter()
            .chain(given)
            .map(|file| format!("--node-config={file}"))
            .collect();
        for (number, (name, mut file)) in archives.into_iter().enumerate() {
            let copy = layout.config(&format!("image-{number}.tar"));
            std::io::copy(&mut file, &mut File::create(&copy)?)
                .with_context(|| format!("cannot copy {name}"))?;
            options.push(format!("--image={copy}"));
        }
        Ok(options)
    }

    fn make_disks(&self, number: u8) -> Result<()> {
        let folder = self.folder(number);
        let names = mounts::FOLDERS
            .into_iter()
            .chain(["data", "config", "var-log/plimsoll"]);
        names
            .map(|name| folder.file(name))
            .chain([self.log(number, "").replace("/.log", "")])
            .try_for_each(fs::create_dir_all)?;
        // Mounted here, so that it outlasts the node's power.
        if self.plan.images_on_disk {
            Ok(())
        } else {
            mounts::new_file_system("tmpfs", folder.file("data"), c"mode=700")
        }
    }

    async fn until_ready(&self, number: u8) -> Result<()> {
        let tail = |part: &dyn std::fmt::Display| log_tail(self.log(number, part).as_ref(), 0);
        let began = Instant::now();
        loop {
            let ended = fs::read_to_string(self.folder(number).file(machine::ENDED)).ok();
            let mut machine = self.machines[usize::from(number)].lock().await;
            if let Some(how) =
                ended.or_else(|| Some(machine.as_mut()?.try_wait().ok()??.to_string()))
            {
                bail!(
                    "{} failed to start ({how}). Its log ends:\n{}",
                    node_name(number),
                    tail(&"host")
                );
            }
            drop(machine);
            if let Ok(host) = self
                .ask::<Description>(number, Request::DescribeWithKeys)
                .await
            {
                // Once may be bad luck on a busy machine.
                let keeps_failing = host
                    .parts
                    .iter()
                    .find(|(_, it)| it.restarts >= 3 && it.state == State::Restarting);
                if let Some((part, _)) = keeps_failing {
                    bail!(
                        "{part} fails to start on {}. Its log ends:\n{}",
                        node_name(number),
                        tail(part)
                    );
                } else if host.ready {
                    return Ok(());
                }
            }
            tokio::join!(pause(began), sleep(Duration::from_millis(100)));
        }
    }

    /// Passes a request on to the node's host.
    pub async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        number: u8,
        request: Request,
    ) -> Result<T> {
        let host = Connection::open(self.data(number).root());
        let host =
            host.with_context(|| format!("plimsoll isn't running on {}", node_name(number)))?;
        spawn_blocking(move || host.ask(&request, None)).await?
    }

    fn cgroups(number: u8) -> Result<Vec<std::path::PathBuf>> {
        Ok(cgroups::hierarchies()?
            .iter()
            .map(|hierarchy| hierarchy.mount_point.join(node_name(number)))
            .collect())
    }

    /// `args` are those of the node's service.
    pub async fn boot(&self, number: u8, mut args: Vec<String>) -> Result<()> {
        let (hub, mut machine) = (
            &self.plan.cluster,
            self.machines[usize::from(number)].lock().await,
        );
        ensure!(machine.is_none(), "{} is on already", node_name(number));
        let _ = fs::remove_file(self.folder(number).file(machine::ENDED));
        args.extend(hub.node_args.iter().map(|arg| format!("--node-arg={arg}")));
        args.extend(
            (!hub.upstream.is_empty())
                .then(|| format!("--upstream={}", joined(&hub.upstream, ","))),
        );
        let doors = Self::cgroups(number)?
            .iter()
            .map(|group| cgroups::create(group))
            .collect::<Result<Vec<_>>>()?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log(number, "host"))?;
        let mut command = Command::new(&hub.plimsoll);
        command
            .args([
                "sandbox",
                "machine",
                &Plan::path(&hub.layout),
                &number.to_string(),
                "--",
            ])
            .args(args);
        // In a process group of its own, so that Ctrl-C at the terminal doesn't reach it.
        command
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .current_dir("/");
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || cgroups::join(&doors)) };
        // The thread is left in the new namespaces, so it is one that ends.
        let child = std::thread::spawn(|| spawn_in_namespaces(command))
            .join()
            .map_err(|_| anyhow!("cannot start a node"))??;
        let child = machine.insert(child);
        network::plug(hub, number, child.id()).await?;
        drop(child.stdin.take());
        Ok(())
    }

    /// The cable goes first, so that no one hears its connections close.
    pub async fn cut_power(&self, number: u8) -> Result<()> {
        let mut machine = self.machines[usize::from(number)].lock().await;
        let Some(mut child) = machine.take() else {
            return Ok(());
        };
        network::unplug(&self.plan.cluster, number).await;
        let groups = Self::cgroups(number)?;
        let end = move || {
            child.kill()?;
            while child.try_wait()?.is_none() {
                groups.iter().for_each(|group| cgroups::thaw(group));
                std::thread::sleep(Duration::from_millis(20));
            }
            groups.iter().try_for_each(|group| cgroups::remove(group))
        };
        spawn_blocking(end).await?
    }
}
