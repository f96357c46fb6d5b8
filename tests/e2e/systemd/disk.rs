//! A guest's disk: Debian's files, the programs of a node, and a service that runs our scripts.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

pub const ADDRESS: &str = "192.0.2.100";
/// The guest runs each script that it is sent on this port.
pub const SHELL_PORT: &str = "2222";
const UNIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/plimsoll.service");

const WORKER_PROGRAMS: &str = "kubectl containerd containerd-shim-runc-v2 ctr runc coredns \
                               cni/bridge cni/host-local cni/loopback cni/portmap";

/// Prints a script's output, and then its exit status on a line of its own. nc has left
/// SIGCHLD ignored, with which no program could wait for another.
const RUN_SCRIPT: &str = "#!/bin/bash
script=$(cat)
env --default-signal bash -ec \"$script\" 2>&1 </dev/null
printf '\\n%s' $?
";

/// The folder that scripts/setup has unpacked Debian and QEMU into.
pub fn guest_files() -> PathBuf {
    let folder = installed_tools().join(".guest-13");
    assert!(
        folder.exists(),
        "{} is missing: run scripts/setup, on x86-64",
        folder.display()
    );
    folder
}

/// Makes the disk in `folder`, and returns its path.
pub fn create(folder: &Path, is_control_plane: bool) -> PathBuf {
    let disk = folder.join("disk");
    let mut mke2fs = Command::new("mke2fs");
    mke2fs.args(["-q", "-t", "ext4", "-E", "assume_storage_prezeroed=1", "-d"]);
    mke2fs
        .arg(guest_files().join("root"))
        .arg(&disk)
        .arg("16G")
        .run()
        .success();

    let mut files = Additions::default();
    files.copy(Path::new(binary()), Path::new("/usr/local/bin/plimsoll"));
    files.copy(
        Path::new(UNIT),
        Path::new("/etc/systemd/system/plimsoll.service"),
    );
    files.add_programs(is_control_plane);
    for (path, text) in [
        ("/etc/hostname", "guest\n"),
        ("/usr/local/bin/run-script", RUN_SCRIPT),
        ("/etc/systemd/system/test-shell.service", &shell_unit()),
    ] {
        let copy = folder.join(path.replace('/', "-"));
        fs::write(&copy, text).unwrap();
        files.copy(&copy, Path::new(path));
    }
    files.link(
        Path::new("/etc/systemd/system/multi-user.target.wants/test-shell.service"),
        Path::new("../test-shell.service"),
    );
    let mut debugfs = Command::new("debugfs");
    debugfs.args(["-w", "-f", "-"]).arg(&disk);
    debugfs.run_with(files.script.as_bytes()).success();
    disk
}

fn shell_unit() -> String {
    format!(
        "[Unit]
Before=network-online.target
[Service]
ExecStartPre=sh -ec 'ip link set eth0 up; ip address add {ADDRESS}/24 dev eth0; ip route add default via 192.0.2.1'
ExecStart=busybox nc -ll -p {SHELL_PORT} -e /usr/local/bin/run-script
OOMPolicy=continue
"
    )
}

/// A script for debugfs that adds files to a disk.
#[derive(Default)]
struct Additions {
    script: String,
    folders: BTreeSet<PathBuf>,
}

impl Additions {
    /// Each program keeps its path, by which runc finds its libraries.
    fn add_programs(&mut self, is_control_plane: bool) {
        let tools = installed_tools().canonicalize().unwrap();
        let kubernetes = tools.join("kubectl").canonicalize().unwrap();
        let mut paths: Vec<_> = WORKER_PROGRAMS
            .split_whitespace()
            .map(|it| tools.join(it))
            .collect();
        paths.push(kubernetes.with_file_name("kube-proxy"));
        if is_control_plane {
            paths.extend([
                tools.join("etcd"),
                kubernetes.with_file_name("kube-apiserver"),
            ]);
        }
        for entry in fs::read_dir(&tools).unwrap().map(Result::unwrap) {
            if entry.file_name().to_str().unwrap().starts_with(".runc-") {
                let libraries = fs::read_dir(entry.path().join("lib")).into_iter().flatten();
                paths.extend(libraries.map(|library| library.unwrap().path()));
            }
        }
        for path in paths {
            self.copy(&path, &path);
        }
        let default = Path::new("/usr/local/lib/plimsoll");
        if tools != default {
            self.link(default, &tools);
        }
    }

    /// The copy is executable, unless it is in /etc.
    fn copy(&mut self, source: &Path, target: &Path) {
        self.enter_parent(target);
        let name = target.file_name().unwrap();
        let mode = if target.starts_with("/etc") {
            "0100644"
        } else {
            "0100755"
        };
        writeln!(
            self.script,
            "write {source:?} {name:?}\nsif {name:?} mode {mode}"
        )
        .unwrap();
    }

    fn link(&mut self, path: &Path, target: &Path) {
        self.enter_parent(path);
        writeln!(
            self.script,
            "symlink {:?} {target:?}",
            path.file_name().unwrap()
        )
        .unwrap();
    }

    /// debugfs leaks an inode if it is told to make a folder that exists.
    fn enter_parent(&mut self, path: &Path) {
        let parents: Vec<_> = path.ancestors().skip(1).collect();
        for &folder in parents.iter().rev() {
            let in_debian = guest_files()
                .join("root")
                .join(folder.strip_prefix("/").unwrap());
            if !in_debian.exists() && self.folders.insert(folder.into()) {
                writeln!(self.script, "mkdir {folder:?}").unwrap();
            }
        }
        writeln!(self.script, "cd {:?}", parents[0]).unwrap();
    }
}
