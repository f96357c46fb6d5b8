//! A sandbox of several nodes: each node's disks and power, and forming a cluster with the real
//! `up` and `join`.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use plimsoll_host::config::{FolderLayout, HostSettings, NodeRole};
use plimsoll_host::control::{ControlClient, ControlRequest};
use plimsoll_host::embed::{self, Balancer, HostDescription, ImageArchive, PartState};
use plimsoll_host::util::cgroups::hierarchies;
use plimsoll_host::util::{exists, joined, log_tail, poll_delay, retry_forever, wait_until};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::isolation::network::{self, node_name};
use crate::isolation::{cgroups, mounts, namespaces};
use crate::spec::SandboxSpec;
use crate::status::SandboxNode;
use crate::{folder, kubeconfigs, machine};

const TOKEN_TTL: Duration = Duration::from_secs(3600);
/// A part that has exited this often is taken to be broken. Once may be bad luck on a busy machine.
const MAX_RESTARTS: u32 = 3;

/// The nodes, as the supervisor manages them from the switch.
pub struct MultiNode<'a> {
    spec: &'a SandboxSpec,
    /// Each node's process 1, while it has power.
    machines: Vec<Mutex<Option<Child>>>,
    /// The nodes that have booted and aren't ready yet.
    pending: RefCell<Vec<u8>>,
    has_kubeconfigs: watch::Sender<bool>,
}

impl<'a> MultiNode<'a> {
    pub fn new(spec: &'a SandboxSpec) -> Self {
        let machines = (0..spec.nodes).map(|_| Mutex::default()).collect();
        Self {
            spec,
            machines,
            pending: RefCell::default(),
            has_kubeconfigs: watch::Sender::new(false),
        }
    }

    /// Forms the cluster, and returns when all nodes are ready. It calls `on_ready` with each
    /// node's name.
    pub async fn start(
        &self,
        archives: Vec<ImageArchive>,
        on_ready: &dyn Fn(String),
    ) -> Result<()> {
        let form = Box::pin(self.form_cluster(archives, on_ready));
        if let Ok(result) = timeout(self.spec.timeout(), form).await {
            return result;
        }
        let mut logs = String::new();
        for &number in self.pending.borrow().iter() {
            let tail = log_tail(&self.log(number, "host"), 0);
            logs += &format!("\n{} isn't ready. Its log ends:\n{tail}", node_name(number));
        }
        let seconds = self.spec.timeout().as_secs();
        bail!("the cluster didn't start within {seconds} seconds (see --timeout).{logs}")
    }

    /// Runs what the switch needs in order to reach the API and the pods.
    pub async fn run_duties(&self) -> Result<()> {
        let switch = &self.spec.config;
        let mut has_kubeconfigs = self.has_kubeconfigs.subscribe();
        has_kubeconfigs.wait_for(|written| *written).await?;
        let servers = (0..self.spec.control_planes).map(network::address);
        let (_, servers) = watch::channel(servers.collect());
        let preferred = Some(network::address(0));
        Balancer::start(&switch.layout, &switch.node.name, preferred, servers)?;

        let admin = embed::admin_client(&switch.layout).await?;
        tokio::spawn(plimsoll_base::memory::give_back());
        let sources: Vec<_> = (0..self.spec.nodes)
            .map(|number| self.data(number))
            .collect();
        tokio::join!(
            kubeconfigs::keep_current(self.spec, &sources),
            embed::follow_routes(switch, &admin)
        );
        Ok(())
    }

    async fn form_cluster(
        &self,
        archives: Vec<ImageArchive>,
        on_ready: &dyn Fn(String),
    ) -> Result<()> {
        let switch = &self.spec.config;
        let options = self.first_boot_options(archives).await?;
        let start_node = async |number, mut args: Vec<String>| {
            args.extend(options.clone());
            self.first_boot(number, args).await?;
            on_ready(node_name(number));
            Ok(())
        };
        let join_others = async {
            let first = self.data(0);
            wait_until(|| async { exists(&first.file("node.json")) }).await;
            kubeconfigs::write(self.spec, &first)?;
            self.has_kubeconfigs.send_replace(true);
            let admin = embed::admin_client(&switch.layout).await?;
            // A node that joined any sooner would take node0's range, and would find no roles.
            let has_range = || async {
                let node = admin.get::<Value>("/api/v1/nodes/node0").await;
                node.is_ok_and(|node| node["spec"]["podCIDR"].is_string())
            };
            wait_until(has_range).await;
            let join = async |number| {
                let role = self.role(number);
                let create = || {
                    embed::create_join_args(&first, &admin, network::address(0), role, TOKEN_TTL)
                };
                start_node(number, retry_forever("make a token", create).await).await
            };
            try_join_all((1..self.spec.nodes).map(join)).await
        };
        tokio::try_join!(start_node(0, up_args(&switch.node)), join_others).map(drop)
    }

    /// The options whose effect a node keeps after its first boot: its configuration, its version
    /// and its images.
    async fn first_boot_options(&self, archives: Vec<ImageArchive>) -> Result<Vec<String>> {
        let layout = &self.spec.config.layout;
        let mut kubelet =
            json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"});
        embed::adapt_to_sandbox(&mut kubelet, layout);
        // A node merges this file over the default thresholds, so each has to be turned off.
        for signal in [
            "nodefs.available",
            "nodefs.inodesFree",
            "imagefs.available",
            "imagefs.inodesFree",
        ] {
            kubelet["evictionHard"][signal] = json!("0%");
        }
        let ours = layout.config_file("node.yaml");
        layout.write(&ours, &kubelet.to_string())?;
        let given = (0..)
            .map(|index| embed::node_config_path(layout, index))
            .take_while(|file| exists(file));
        let mut options: Vec<_> = [ours]
            .into_iter()
            .chain(given)
            .map(|file| format!("--node-config={file}"))
            .collect();
        options.extend((self.spec.kubernetes).map(|version| format!("--kubernetes={version}")));
        // Each node reads the archives itself, so they are copied to where all can see them.
        for (index, ImageArchive { name, mut file }) in archives.into_iter().enumerate() {
            let path = layout.config_file(&format!("image-{index}.tar"));
            let mut copy = File::create(&path)?;
            let copied = spawn_blocking(move || std::io::copy(&mut file, &mut copy)).await?;
            copied.with_context(|| format!("cannot copy {name}"))?;
            options.push(format!("--image={path}"));
        }
        Ok(options)
    }

    async fn first_boot(&self, number: u8, mut args: Vec<String>) -> Result<()> {
        self.make_disks(number)?;
        let node = network::renumbered(&self.spec.config.node, number);
        args.push(format!(
            "--node-ip={}",
            node.per_family(|family| family.node)
        ));
        self.boot(number, args).await?;
        self.pending.borrow_mut().push(number);
        self.wait_until_ready(number).await?;
        self.pending.borrow_mut().retain(|&other| other != number);
        Ok(())
    }

    fn make_disks(&self, number: u8) -> Result<()> {
        let folder = self.folder(number);
        for name in mounts::FOLDERS
            .into_iter()
            .chain(["data", "config", "var-log/plimsoll"])
        {
            fs::create_dir_all(folder.file(name))?;
        }
        fs::create_dir_all(self.logs(number))?;
        if !self.spec.images_on_disk {
            // It is mounted in the switch's namespace, so that it survives the node's power cuts.
            mounts::new_file_system("tmpfs", folder.file("data"), c"mode=700")?;
        }
        Ok(())
    }

    /// Fails if the node's service exits, or one of its parts keeps failing.
    async fn wait_until_ready(&self, number: u8) -> Result<()> {
        let name = node_name(number);
        let began = Instant::now();
        loop {
            if let Some(how) = self.exit_status(number).await {
                let tail = log_tail(&self.log(number, "host"), 0);
                bail!("{name} failed to start ({how}). Its log ends:\n{tail}");
            }
            let described = self.ask::<HostDescription>(number, ControlRequest::DescribeWithKeys);
            if let Ok(host) = described.await {
                for (part, status) in &host.parts {
                    if status.restarts >= MAX_RESTARTS && status.state == PartState::Restarting {
                        let tail = log_tail(&self.log(number, part), 0);
                        bail!("{part} fails to start on {name}. Its log ends:\n{tail}");
                    }
                }
                if host.ready {
                    return Ok(());
                }
            }
            tokio::join!(poll_delay(began), sleep(Duration::from_millis(100)));
        }
    }

    /// How the node's service or its process 1 has exited, if one of them has.
    async fn exit_status(&self, number: u8) -> Option<String> {
        if let Ok(how) = fs::read_to_string(self.folder(number).file(machine::ENDED)) {
            return Some(how);
        }
        let mut machine = self.machines[usize::from(number)].lock().await;
        let status = machine.as_mut()?.try_wait().ok()??;
        Some(status.to_string())
    }

    /// Powers a node on. `args` are the arguments of its `plimsoll` service.
    pub async fn boot(&self, number: u8, mut args: Vec<String>) -> Result<()> {
        let switch = &self.spec.config;
        let mut machine = self.machines[usize::from(number)].lock().await;
        ensure!(machine.is_none(), "{} is on already", node_name(number));
        let _ = fs::remove_file(self.folder(number).file(machine::ENDED));
        for arg in &switch.node_args {
            args.push(format!("--node-arg={arg}"));
        }
        if !switch.upstream.is_empty() {
            args.push(format!("--upstream={}", joined(&switch.upstream, ",")));
        }
        let command = self.machine_command(number, &args)?;
        // Spawning leaves the thread in the new namespaces, so it gets a thread that then ends.
        let spawned = std::thread::spawn(|| namespaces::spawn_as_init(command)).join();
        let child = machine.insert(spawned.map_err(|_| anyhow!("cannot start a node"))??);
        network::plug(switch, number, child.id()).await?;
        // The machine waits for the end of its input before it sets up its network.
        drop(child.stdin.take());
        Ok(())
    }

    /// Creates a node's cgroups, and returns the command for its process 1.
    fn machine_command(&self, number: u8, args: &[String]) -> Result<Command> {
        let procs_files = cgroups::create_all(&node_cgroups(number)?)?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log(number, "host"))?;
        let mut command = Command::new(&self.spec.config.plimsoll);
        command
            .args(["sandbox", "machine", &self.spec.path(), &number.to_string()])
            .arg("--")
            .args(args)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .current_dir("/");
        // It gets a process group of its own, so that Ctrl-C at the terminal doesn't reach it.
        command.process_group(0);
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || cgroups::join(&procs_files)) };
        Ok(command)
    }

    /// Kills all of a node's processes. It is unplugged first, so that, as in a real power cut, no
    /// one sees its connections close.
    pub async fn cut_power(&self, number: u8) -> Result<()> {
        let mut machine = self.machines[usize::from(number)].lock().await;
        let Some(mut child) = machine.take() else {
            return Ok(());
        };
        network::unplug(&self.spec.config, number).await;
        let groups = node_cgroups(number)?;
        let end = move || {
            child.kill()?;
            while child.try_wait()?.is_none() {
                cgroups::thaw_all(&groups);
                std::thread::sleep(Duration::from_millis(20));
            }
            groups.iter().try_for_each(|group| cgroups::remove(group))
        };
        spawn_blocking(end).await?
    }

    /// Passes a request on to the node's host.
    pub async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        number: u8,
        request: ControlRequest,
    ) -> Result<T> {
        let host = ControlClient::connect(self.data(number).root());
        let host =
            host.with_context(|| format!("plimsoll isn't running on {}", node_name(number)))?;
        spawn_blocking(move || host.ask(&request, None)).await?
    }

    /// The number of the node with this name.
    pub fn number(&self, name: &str) -> Result<u8> {
        (0..self.spec.nodes)
            .find(|&number| node_name(number) == name)
            .with_context(|| format!("it has no node named {name}"))
    }

    pub fn status(&self) -> Vec<SandboxNode> {
        let is_on = |number: u8| {
            self.machines[usize::from(number)]
                .try_lock()
                .is_ok_and(|machine| machine.is_some())
        };
        let node = |number| SandboxNode {
            name: node_name(number),
            ip: network::address(number),
            role: self.role(number),
            on: is_on(number),
        };
        (0..self.spec.nodes).map(node).collect()
    }

    fn role(&self, number: u8) -> NodeRole {
        if number < self.spec.control_planes {
            NodeRole::ControlPlane
        } else {
            NodeRole::Worker
        }
    }

    fn folder(&self, number: u8) -> FolderLayout {
        folder::node_layout(&self.spec.config.layout, &node_name(number))
    }

    /// The node's data folder, as the switch sees it.
    fn data(&self, number: u8) -> FolderLayout {
        FolderLayout::throwaway(self.folder(number).file("data"))
    }

    fn logs(&self, number: u8) -> PathBuf {
        self.spec
            .config
            .layout
            .root()
            .join("logs")
            .join(node_name(number))
    }

    fn log(&self, number: u8, part: impl std::fmt::Display) -> PathBuf {
        self.logs(number).join(format!("{part}.log"))
    }
}

/// The arguments with which node0 creates a cluster that has these settings.
fn up_args(settings: &HostSettings) -> Vec<String> {
    let pods = settings.per_family(|family| family.pods);
    let services = settings.per_family(|family| family.services);
    vec![
        "up".into(),
        format!("--pod-cidr={pods}"),
        format!("--service-cidr={services}"),
        format!("--cert-lifetime={}s", settings.cert_lifetime_seconds),
        format!("--pod-security={}", settings.pod_security),
    ]
}

fn node_cgroups(number: u8) -> Result<Vec<PathBuf>> {
    Ok(hierarchies()?
        .iter()
        .map(|hierarchy| hierarchy.mount_point.join(node_name(number)))
        .collect())
}
