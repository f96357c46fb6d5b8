//! Writing the parts' configuration files, and the links on their PATH.

use std::fs::{self, File};

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ipnet::IpNet;
use plimsoll_config::text;
use serde_json::Value;

use super::{apiserver, controllers, dns, node, proxy, runtime};
use crate::config::tools::{KUBERNETES_PROGRAMS, ON_PATH};
use crate::config::{ExtraArgs, FolderLayout, HostConfig, Part, Tools};
use crate::util::create_folder;

/// Writes every part's configuration. This happens only when the host starts, so a user's edits
/// survive the restart of a part.
pub fn configure(config: &HostConfig) -> Result<()> {
    let layout = &config.layout;
    for name in ["config/node.d", "config/cni", "manifests"] {
        create_folder(&layout.file(name), 0o700)?;
    }
    link_programs(config)?;
    if !config.is_lasting() {
        // The only node takes the start of each range, without waiting for the controllers to
        // allocate it.
        let mut ranges = Vec::new();
        for (family, prefix_length) in config.node.families().zip([22, 64]) {
            ranges.push(IpNet::new(family.pods.network(), prefix_length)?);
        }
        runtime::write_cni_config(config, &ranges)?;
    }
    let pretty = |value: Value| format!("{value:#}\n");
    for (name, contents) in [
        (
            "scheduler.yaml",
            pretty(controllers::scheduler_config(config)),
        ),
        ("containerd.toml", runtime::containerd_config(config)?),
        ("node.yaml", pretty(node::kubelet_config(config))),
        ("proxy.yaml", pretty(proxy::proxy_config(config))),
        ("Corefile", dns::corefile(config)),
    ] {
        layout.write(&layout.config_file(name), &contents)?;
    }
    if config.is_control_plane() {
        apiserver::prepare(config, ExtraArgs::from_environment(Part::Apiserver))?;
    }
    Ok(())
}

/// Fills `bin/`, which comes first on the parts' PATH, with links to the programs that they call.
pub fn link_programs(config: &HostConfig) -> Result<()> {
    let in_bin = |name: &str| config.layout.program(name);
    create_folder(&in_bin(""), 0o755)?;
    link(&config.plimsoll, &in_bin("plimsoll"))?;
    for name in ON_PATH {
        link(config.tools.path(name)?, &in_bin(name))?;
    }
    link_kubernetes(&config.layout, &config.tools)
}

/// Points the links in `bin/` at these programs of Kubernetes. Parts are started through the links,
/// so each takes the new program at its next start.
pub fn link_kubernetes(layout: &FolderLayout, tools: &Tools) -> Result<()> {
    for name in KUBERNETES_PROGRAMS {
        let path = layout.program(name);
        match tools.path(name) {
            Ok(target) => link(target, &path)?,
            Err(_) => drop(fs::remove_file(path)),
        }
    }
    Ok(())
}

fn link(target: &Path, path: &str) -> Result<()> {
    // `target` may be this very link, if that is how the program was found.
    if fs::read_link(path).is_ok_and(|old| old == target) || target == Path::new(path) {
        return Ok(());
    }
    let _ = fs::remove_file(path);
    symlink(target, path).with_context(|| format!("cannot create {path}"))
}

/// Copies the user's KubeletConfigurations to the folder whose files the agent merges over ours. If
/// there are any, they replace all earlier copies.
pub fn add_node_configs(layout: &FolderLayout, files: &[PathBuf]) -> Result<()> {
    let mut contents = Vec::new();
    for path in files {
        let context = || format!("cannot read the node configuration {}", path.display());
        contents.push(read_file_or_pipe(path).with_context(context)?);
    }
    for (index, text) in contents.iter().enumerate() {
        layout.write(&node_config_path(layout, index), text)?;
    }
    if !contents.is_empty() {
        let mut stale = contents.len();
        while fs::remove_file(node_config_path(layout, stale)).is_ok() {
            stale += 1;
        }
    }
    Ok(())
}

/// Where [`add_node_configs`] puts the file with this index.
pub fn node_config_path(layout: &FolderLayout, index: usize) -> String {
    layout.config_file(&format!("node.d/{index:03}-option.conf"))
}

/// Reads a file that may be a pipe, as from a shell's `<(...)`.
fn read_file_or_pipe(path: &Path) -> Result<String> {
    let bytes = text::read_bounded(File::open(path)?)?;
    let text =
        text::decode(&bytes).map_err(|error| anyhow::anyhow!("line {}: {error}", error.line()))?;
    Ok(text.into_owned())
}
