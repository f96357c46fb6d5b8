//! Process 1 of one of several nodes. It stands in for a machine's init system, and runs `plimsoll
//! up` or `plimsoll join` as a service.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_host::control;
use plimsoll_host::util::exists;
use rustix::process::{WaitOptions, getpid, wait};

use crate::folder;
use crate::isolation::mounts::MountSpec;
use crate::isolation::{namespaces, network};
use crate::spec::SandboxSpec;

/// A file in the node's folder, with the exit status of its service. A service that a signal kills
/// is restarted instead.
pub const ENDED: &str = "ended";

/// `args` are the service's arguments.
pub fn run(spec_path: &Path, number: u8, args: &[String]) -> Result<u8> {
    ensure!(
        getpid().is_init(),
        "machine is only for a new node's process 1"
    );
    let switch = SandboxSpec::load(spec_path)?.config;
    let node = network::renumbered(&switch.node, number);
    let folder = folder::node_layout(&switch.layout, &node.name);
    namespaces::isolate(&MountSpec {
        folder: &folder,
        node: &node,
        logs_source: switch.layout.file(&format!("logs/{}", node.name)).into(),
        logs_target: folder.file("var-log/plimsoll").into(),
        resolver: switch.outside_dns.clone(),
    })?;
    // The supervisor closes our input once it has plugged us into the switch.
    std::io::stdin().read_to_end(&mut Vec::new())?;
    network::set_up_machine(&switch, &node)?;
    // `plimsoll sandbox exec` learns our PID by connecting to this socket.
    let listener = control::listen(folder.root())?;
    std::thread::spawn(move || listener.incoming().for_each(drop));

    let start_service = || {
        // An upgrade may have moved the node on from the version that it began with.
        let is_new = !exists(&folder.file("data/node.json"));
        let args = args
            .iter()
            .filter(|arg| is_new || !arg.starts_with("--kubernetes="));
        let mut service = Command::new(&switch.plimsoll);
        service
            .args(args)
            .env_remove("PLIMSOLL_DATA_DIR")
            .stdin(Stdio::null());
        service.spawn().map(|child| child.id())
    };
    let mut service_pid = start_service()?;
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_pid().cast_unsigned() == service_pid => {
                let status = ExitStatus::from_raw(status.as_raw());
                if status.signal().is_some() {
                    service_pid = start_service()?;
                } else {
                    fs::write(folder.file(ENDED), status.to_string())?;
                }
            }
            Ok(_) => {}
            // There is no child now, but a command that someone runs here may leave orphans later.
            Err(_) => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}
