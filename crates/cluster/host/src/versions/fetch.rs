//! Fetching a version of Kubernetes into the tools folder, with a built-in copy of the set-up.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use plimsoll_model::Version;

use crate::config::tools::{home, installed_kubernetes};

macro_rules! scripts {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../../scripts/", $name)))),*]
    };
}

const SET_UP: [(&str, &str); 9] = scripts!(
    "setup",
    "common.sh",
    "versions.env",
    "setup.d/folder.sh",
    "setup.d/guest.sh",
    "setup.d/makers.sh",
    "setup.d/packaged.sh",
    "setup.d/releases.sh",
    "setup.d/system.sh"
);

/// Returns the exact version. For a whole minor, it looks for the newest patch.
pub fn kubernetes(wanted: Version) -> Result<Version> {
    if wanted.patch.is_none() || installed_kubernetes(wanted).is_none() {
        run_set_up(wanted).with_context(|| {
            format!(
                "cannot fetch Kubernetes {wanted}. Without a network, put its programs into {}",
                home().join("VERSION").display()
            )
        })?;
    }
    installed_kubernetes(wanted).with_context(|| format!("the set-up didn't install {wanted}"))
}

fn run_set_up(wanted: Version) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("setup.d"))?;
    for (name, text) in SET_UP {
        fs::write(folder.path().join(name), text)?;
    }
    let status = Command::new("bash")
        .arg(folder.path().join("setup"))
        .args(["--only", "kubernetes", "--kubernetes", &wanted.to_string()])
        .stdin(Stdio::null())
        .status()
        .context("cannot run bash")?;
    ensure!(status.success(), "the set-up failed");
    Ok(())
}
