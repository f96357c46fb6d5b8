//! The sandbox's way to the outside network. slirp4netns stays in the machine's network, and turns
//! the sandbox's packets into ordinary connections.

use std::fs::File;
use std::io::{Read, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use plimsoll_host::config::Tools;
use plimsoll_host::util::log_tail;

use crate::isolation::network::UPLINK;
use crate::isolation::process;

/// The address at which slirp4netns relays to the machine's resolver.
pub const OUTSIDE_DNS: &str = "10.0.2.3";

/// A running slirp4netns, which is killed when this is dropped.
pub struct Slirp(Child);

impl Slirp {
    /// Attaches to the network namespace of the process `init`, and waits until it is ready.
    pub fn start(tools: &Tools, logs: &Path, init: u32) -> Result<Self> {
        let log_path = logs.join("slirp4netns.log");
        let log = File::create(&log_path)?;
        let (mut ready, ready_writer) = pipe()?;
        let mut command = Command::new(tools.path("slirp4netns")?);
        // Programs that listen on the machine's loopback rely on being out of a pod's reach.
        command.args([
            "--configure",
            "--mtu=65520",
            "--disable-host-loopback",
            "--netns-type=path",
        ]);
        command
            .arg(format!("--ready-fd={}", ready_writer.as_raw_fd()))
            .arg(format!("/proc/{init}/ns/net"))
            .arg(UPLINK);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        command.process_group(0);
        process::tie_to_parent(&mut command, vec![ready_writer.into()]);
        let slirp = Self(command.spawn().context("cannot run slirp4netns")?);
        // This closes our copy of the pipe, so that the read ends if slirp4netns exits.
        drop(command);
        if ready.read(&mut [0])? == 0 {
            bail!(
                "slirp4netns failed to start (--offline doesn't need it). Its log ends:\n{}",
                log_tail(&log_path, 0)
            );
        }
        Ok(slirp)
    }
}

impl Drop for Slirp {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
