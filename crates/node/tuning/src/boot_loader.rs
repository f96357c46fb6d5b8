//! Gives kernel arguments to GRUB, as Debian and Ubuntu set it up: it writes a drop-in file, and
//! runs `update-grub`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use plimsoll_base::atomic_file::{self, Durability, PUBLIC};

const DROP_IN: &str = "etc/default/grub.d/99-plimsoll.cfg";
const UPDATE_GRUB: &str = "usr/sbin/update-grub";
/// The drop-in gets this last line once `update-grub` has succeeded, so a failed run is repeated.
const APPLIED_MARKER: &str = "# In the menu.\n";

#[derive(Debug, thiserror::Error)]
pub enum BootLoaderError {
    #[error("the argument {0:?} has characters that would need quoting")]
    NeedsQuoting(String),
    #[error("this host has no /{UPDATE_GRUB}")]
    NoGrub,
    #[error("update-grub failed: {last_line}")]
    UpdateFailed { last_line: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Sets the arguments for the next boot, or with none removes the earlier ones. It does nothing if
/// they are set already. It blocks, for minutes at worst.
pub fn write(root: &Path, arguments: &[String]) -> Result<(), BootLoaderError> {
    // A shell reads the file, and then GRUB does, and each has its own rules for quoting.
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_.,:=/+@-".contains(c);
    if let Some(argument) = arguments.iter().find(|it| !it.chars().all(is_safe)) {
        return Err(BootLoaderError::NeedsQuoting(argument.clone()));
    }
    let drop_in = root.join(DROP_IN);
    let text = format!(
        "# From a PerformanceProfile.\nGRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {}\"\n",
        arguments.join(" ")
    );
    let is_up_to_date = match fs::read_to_string(&drop_in) {
        Ok(old) => old.strip_suffix(APPLIED_MARKER) == Some(&text),
        Err(_) => arguments.is_empty(),
    };
    if is_up_to_date {
        return Ok(());
    }
    let program = root.join(UPDATE_GRUB);
    if !program.exists() {
        return Err(BootLoaderError::NoGrub);
    }
    fs::create_dir_all(drop_in.parent().unwrap_or(root))?;
    atomic_file::write(&drop_in, &text, PUBLIC, Durability::PowerCut)?;
    update_grub(&program)?;
    if arguments.is_empty() {
        fs::remove_file(drop_in)?;
    } else {
        atomic_file::write(
            &drop_in,
            text + APPLIED_MARKER,
            PUBLIC,
            Durability::PowerCut,
        )?;
    }
    Ok(())
}

fn update_grub(program: &Path) -> Result<(), BootLoaderError> {
    let output = Command::new("timeout")
        .args(["--kill-after=10", "300"])
        .arg(program)
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr.lines().last().unwrap_or_default().into();
    Err(BootLoaderError::UpdateFailed { last_line })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::fixture::fake_root;

    #[test]
    fn the_menu_is_made_once_for_each_change_and_again_after_a_failure() {
        // This update-grub fails while the file `broken` exists, and else logs the command line.
        let script = format!(
            r#"#!/bin/sh
            cd "${{0%/{UPDATE_GRUB}}}"
            [ -e broken ] && echo no space >&2 && exit 1
            GRUB_CMDLINE_LINUX=ro
            . ./{DROP_IN}
            echo $GRUB_CMDLINE_LINUX >>menus"#
        );
        let folder = fake_root(&[(UPDATE_GRUB, &script), ("broken", "")]);
        let root = folder.path();
        fs::set_permissions(root.join(UPDATE_GRUB), fs::Permissions::from_mode(0o755)).unwrap();
        let arguments = ["nohz=on", "isolcpus=managed_irq,2-3"].map(String::from);
        let error = write(root, &arguments).unwrap_err();
        assert_eq!(error.to_string(), "update-grub failed: no space");

        fs::remove_file(root.join("broken")).unwrap();
        for arguments in [&arguments[..], &arguments, &[], &[]] {
            write(root, arguments).unwrap();
        }
        let unsafe_argument = write(root, &["a=$(b)".into()]);
        assert!(matches!(
            unsafe_argument,
            Err(BootLoaderError::NeedsQuoting(_))
        ));
        let menus = fs::read_to_string(root.join("menus")).unwrap();
        assert_eq!(menus, "ro nohz=on isolcpus=managed_irq,2-3\nro\n");
        assert!(!root.join(DROP_IN).exists());
    }
}
