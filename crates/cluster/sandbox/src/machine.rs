//! Process 1 of one of several nodes. It stands in for a machine's init: it runs `plimsoll up` or
//! `join` as a service.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Result, ensure};
use rustix::process::{WaitOptions, getpid, wait};

use super::mounts::View;
use super::plan::Plan;
use super::{fleet, init, network};
use plimsoll_host::control;

/// In the node's folder once its service has exited, which only a signal's victim is spared.
pub const ENDED: &str = "ended";

pub fn run(plan: &Path, number: u8, args: &[String]) -> Result<u8> {
    ensure!(
        getpid().is_init(),
        "machine is only for a new node's process 1"
    );
    let plan: Plan = serde_json::from_slice(&fs::read(plan)?)?;
    let (hub, node) = (
        &plan.cluster,
        network::renumbered(&plan.cluster.node, number),
    );
    let folder = fleet::node_folder(&hub.layout, &node.name);
    let logs = [
        hub.layout.file(&format!("logs/{}", node.name)).into(),
        folder.file("var-log/plimsoll").into(),
    ];
    init::isolate(&View {
        folder: &folder,
        node: &node,
        logs,
        resolver: hub.outside_dns.clone(),
    })?;
    // It ends once we are plugged in.
    std::io::stdin().read_to_end(&mut Vec::new())?;
    network::set_up_machine(hub, &node)?;
    // Those who want to enter learn our PID by connecting.
    let listener = control::listen(folder.root())?;
    std::thread::spawn(move || listener.incoming().for_each(drop));

    let start = || {
        Command::new(&hub.plimsoll)
            .args(args)
            .env_remove("PLIMSOLL_DATA_DIR")
            .stdin(Stdio::null())
            .spawn()
    };
    let mut service = start()?.id();
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_pid().cast_unsigned() == service => {
                match ExitStatus::from_raw(status.as_raw()) {
                    status if status.signal().is_some() => service = start()?.id(),
                    status => fs::write(folder.file(ENDED), status.to_string())?,
                }
            }
            Ok(_) => {}
            // There is no child now, but what someone starts here may leave orphans.
            Err(_) => std::thread::sleep(std::time::Duration::from_millis(200)),
        }
    }
}
