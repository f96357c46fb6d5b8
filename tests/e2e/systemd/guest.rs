//! An emulated Debian machine on a sandbox's network.

use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::disk::{self, ADDRESS, SHELL_PORT, guest_files};
use crate::harness::*;

/// How long any one wait may take. The emulator is some ten times slower than the machine.
pub const PATIENCE: Duration = Duration::from_secs(900);

/// These spare the emulator work that has no bearing on a node.
const KERNEL_ARGS: &str = "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check \
                           cryptomgr.notests init_on_alloc=0 lsm=capability";

/// Runs a program until it exits, or until the script's input closes.
const UNTIL_INPUT_ENDS: &str = r#"exec 3<&0; "$@" & program=$!
    { read -r _ <&3; kill $program; } 2>/dev/null &
    wait $program; kill $! 2>/dev/null"#;

#[derive(Clone, Copy)]
pub enum Hardware {
    /// One CPU and 2 GiB.
    Small,
    /// 24 CPUs, which are two threads of six cores on each of two NUMA nodes, and 6 GiB.
    Large,
}

impl Hardware {
    fn qemu_args(self) -> &'static str {
        match self {
            Self::Small => "-accel tcg -smp 1 -m 2G",
            // With a thread for each, CPUs would spin while they wait for those that aren't running.
            Self::Large => {
                "-accel tcg,thread=single -smp 24,sockets=2,cores=6,threads=2 -m 6G \
                 -object memory-backend-ram,id=m0,size=3G -object memory-backend-ram,id=m1,size=3G \
                 -numa node,memdev=m0,cpus=0-11 -numa node,memdev=m1,cpus=12-23"
            }
        }
    }
}

pub struct Guest {
    sandbox: &'static Sandbox,
    hardware: Hardware,
    disk: PathBuf,
    /// It ends QEMU when its input closes.
    emulator: Option<Child>,
    folder: TempDir,
}

impl Guest {
    /// A guest that is off. Its disk has the programs of a worker, or of a control-plane node.
    pub fn new(sandbox: &'static Sandbox, hardware: Hardware, is_control_plane: bool) -> Self {
        let folder = tempfile::tempdir().unwrap();
        sandbox.sh("ip tuntap add guest mode tap; ip link set guest master eth0 up");
        Self {
            sandbox,
            hardware,
            disk: disk::create(folder.path(), is_control_plane),
            emulator: None,
            folder,
        }
    }

    /// Boots with these further kernel arguments, and waits until it runs scripts.
    pub fn boot(&mut self, kernel_args: &str) {
        let files = guest_files();
        let usr = files.join("emulator/usr");
        let libraries = usr.join("lib/x86_64-linux-gnu");
        let mut command = self.sandbox.command("sh");
        command.args(["-c", UNTIL_INPUT_ENDS, "sh"]);
        command
            .arg(libraries.join("ld-linux-x86-64.so.2"))
            .arg("--library-path")
            .arg(&libraries);
        command.arg(usr.join("bin/qemu-system-x86_64"));
        command.args(
            "-nodefaults -display none -no-reboot -machine q35,smm=off,sata=off -cpu Nehalem"
                .split(' '),
        );
        command.args(self.hardware.qemu_args().split_whitespace());
        for (option, value) in [
            ("-L", usr.join("share/qemu").display().to_string()),
            ("-L", usr.join("share/seabios").display().to_string()),
            ("-kernel", files.join("kernel").display().to_string()),
            ("-initrd", files.join("initrd").display().to_string()),
            ("-append", format!("{KERNEL_ARGS} {kernel_args}")),
            ("-serial", format!("file:{}", self.console().display())),
            (
                "-drive",
                format!(
                    "file={},format=raw,if=virtio,cache=unsafe",
                    self.disk.display()
                ),
            ),
            (
                "-netdev",
                "tap,id=net,ifname=guest,script=no,downscript=no".into(),
            ),
            ("-device", "virtio-net-pci,netdev=net,romfile=".into()),
            ("-device", "virtio-rng-pci".into()),
        ] {
            command.args([option, &value]);
        }
        self.emulator = Some(command.stdin(Stdio::piped()).spawn().unwrap());
        eventually_within(PATIENCE, "the guest to boot", || {
            assert!(!self.is_off(), "the guest has stopped");
            self.try_sh("systemctl is-active multi-user.target").ok()
        });
    }

    /// Shuts down as an operator would, and waits until the guest is off.
    pub fn power_off(&mut self) {
        // The answer may be cut off.
        let _ = self.try_sh("systemctl poweroff");
        eventually_within(PATIENCE, "the guest to be off", || {
            self.is_off().then_some(())
        });
        self.cut_power();
    }

    /// The output of a script that must succeed, with what it wrote to standard error.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script)
            .unwrap_or_else(|output| panic!("{script}\nfailed: {output}"))
    }

    /// Repeats a script until it succeeds, and returns its output.
    #[track_caller]
    pub fn until(&self, script: &str) -> String {
        eventually_within(PATIENCE, script, || self.try_sh(script).ok())
    }

    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        let mut command = self.sandbox.command("busybox");
        command.args(["nc", "-w", "2", ADDRESS, SHELL_PORT]);
        let answer = command.run_within(PATIENCE, script.as_bytes()).stdout;
        match answer
            .trim_end()
            .rsplit_once('\n')
            .unwrap_or(("", answer.trim_end()))
        {
            (output, "0") => Ok(output.trim_end().into()),
            _ => Err(answer),
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        self.sh(&format!(
            "mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}\nEND"
        ));
    }

    fn is_off(&mut self) -> bool {
        (self.emulator.as_mut()).is_none_or(|child| child.try_wait().unwrap().is_some())
    }

    fn cut_power(&mut self) {
        if let Some(mut emulator) = self.emulator.take() {
            drop(emulator.stdin.take());
            let _ = emulator.wait();
        }
    }

    fn console(&self) -> PathBuf {
        self.folder.path().join("console")
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let console = std::fs::read_to_string(self.console()).unwrap_or_default();
            eprintln!("--- the guest's console\n{console}");
            let logs =
                "journalctl --no-pager -n 40; tail -n 15 /var/log/plimsoll/*.log | cut -c-300";
            eprintln!(
                "--- the guest's logs\n{}",
                self.try_sh(logs).unwrap_or_else(|output| output)
            );
        }
        self.cut_power();
    }
}
