//! The two images that need no registry, and loading archives into containerd.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::tools::ARCH;

pub const PAUSE: &str = "plimsoll.local/pause:1";
pub const BUSYBOX: &str = "plimsoll.local/busybox:1";
/// Process 1 gets only the signals that it handles, and the shell reaps any orphan while it waits.
const PAUSE_SCRIPT: &str = "trap 'exit 0' TERM INT; while :; do sleep 2147483647 & wait; done";

/// An archive in Docker's format with both images, which share one layer.
pub async fn built_in(busybox: &Path) -> Result<Vec<u8>> {
    let layer = layer(busybox)
        .await
        .with_context(|| format!("cannot make an image from {}", busybox.display()))?;
    let digest = crate::util::sha256(&layer);
    let config = |command: Value| {
        json!({
            "architecture": ARCH, "os": "linux", "config": {"Cmd": command, "Env": ["PATH=/bin"]},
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
        ("pause.json", config(json!(["sh", "-c", PAUSE_SCRIPT]))),
        ("busybox.json", config(json!(["sh"]))),
        ("manifest.json", manifest),
    ] {
        add(&mut archive, name, 0o644, value.to_string().as_bytes())?;
    }
    Ok(archive.into_inner()?)
}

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

/// The command that loads `archive` where CRI sees it. Pass its output to [`check_import`].
pub fn import(ctr: &Path, socket: &str, archive: impl Into<Stdio>) -> Command {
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
