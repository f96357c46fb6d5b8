//! The two images that need no registry, and loading image archives into containerd.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::config::HostConfig;
use crate::config::tools::ARCH;
use crate::util::{memory_file, sha256};

pub const PAUSE: &str = "plimsoll.local/pause:1";
pub const BUSYBOX: &str = "plimsoll.local/busybox:1";
/// What the pause image runs. As process 1 it gets only the signals that it handles, and the shell
/// reaps orphans while it waits.
const PAUSE_SCRIPT: &str = "trap 'exit 0' TERM INT; while :; do sleep 2147483647 & wait; done";

/// An open Docker or OCI image archive.
pub struct ImageArchive {
    /// What to call it in an error.
    pub name: String,
    /// The archive, positioned at its start.
    pub file: File,
}

impl ImageArchive {
    /// Opens a file that the user named.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file =
            File::open(path).with_context(|| format!("cannot read the image archive {name}"))?;
        Ok(Self { name, file })
    }

    /// Builds an archive in Docker's format with both built-in images, which share one layer.
    pub(crate) async fn built_in(busybox: &Path) -> Result<Self> {
        let layer = layer(busybox)
            .await
            .with_context(|| format!("cannot make an image from {}", busybox.display()))?;
        let digest = sha256(&layer);
        let image_config = |command: &[&str]| {
            json!({
                "architecture": ARCH,
                "os": "linux",
                "config": {"Cmd": command, "Env": ["PATH=/bin"]},
                "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
            })
        };
        let manifest = json!([
            {"Config": "pause.json", "RepoTags": [PAUSE], "Layers": ["layer.tar"]},
            {"Config": "busybox.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"]},
        ]);
        let mut archive = Builder::new(Vec::new());
        add(&mut archive, "layer.tar", 0o644, &layer)?;
        for (name, value) in [
            ("pause.json", image_config(&["sh", "-c", PAUSE_SCRIPT])),
            ("busybox.json", image_config(&["sh"])),
            ("manifest.json", manifest),
        ] {
            add(&mut archive, name, 0o644, value.to_string().as_bytes())?;
        }
        Ok(Self {
            name: "the built-in images".into(),
            file: memory_file(&archive.into_inner()?)?,
        })
    }

    /// Loads the archive into this node's containerd.
    pub(crate) async fn import(self, config: &HostConfig) -> Result<()> {
        let ctr = config.tools.path("ctr")?;
        let command = import_command(ctr, &config.containerd_socket(), self.file);
        let output = tokio::process::Command::from(command).output().await;
        check_import(&self.name, &output.context("cannot run ctr")?)
    }
}

/// The command that loads `archive` into the namespace that CRI uses. Pass its output to
/// [`check_import`].
pub fn import_command(ctr: &Path, socket: &str, archive: impl Into<Stdio>) -> Command {
    let mut command = Command::new(ctr);
    command.args([
        "--address",
        socket,
        "--namespace",
        "k8s.io",
        "images",
        "import",
        "-",
    ]);
    command.stdin(archive);
    command
}

/// Fails if the import failed, or found no image with a name.
pub fn check_import(name: &str, output: &Output) -> Result<()> {
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "cannot load {name} as an image archive: {}",
        error.trim()
    );
    ensure!(
        !output.stdout.is_empty(),
        "{name} holds no image with a name: save it by its tag, not by its ID"
    );
    Ok(())
}

/// A root file system with busybox and a link for each of its applets.
async fn layer(busybox: &Path) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    for (folder, mode) in [
        ("bin/", 0o755),
        ("etc/", 0o755),
        ("root/", 0o700),
        ("tmp/", 0o1777),
    ] {
        add(&mut layer, folder, mode, b"")?;
    }
    add(
        &mut layer,
        "etc/passwd",
        0o644,
        b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    )?;
    add(
        &mut layer,
        "etc/group",
        0o644,
        b"root:x:0:\nnogroup:x:65534:\n",
    )?;
    add(
        &mut layer,
        "bin/busybox",
        0o755,
        &tokio::fs::read(busybox).await?,
    )?;
    let applets = String::from_utf8(
        tokio::process::Command::new(busybox)
            .arg("--list")
            .output()
            .await?
            .stdout,
    )?;
    for applet in applets.lines().filter(|&applet| applet != "busybox") {
        layer.append_link(
            &mut header(EntryType::Symlink, 0o777, 0),
            format!("bin/{applet}"),
            "busybox",
        )?;
    }
    Ok(layer.into_inner()?)
}

/// Adds a file, or a folder if the name ends with a slash.
fn add(archive: &mut Builder<Vec<u8>>, name: &str, mode: u32, data: &[u8]) -> Result<()> {
    let kind = if name.ends_with('/') {
        EntryType::Directory
    } else {
        EntryType::Regular
    };
    Ok(archive.append_data(&mut header(kind, mode, data.len()), name, data)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
