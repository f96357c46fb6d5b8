//! Hands kernel arguments to GRUB, as Debian and Ubuntu set it up.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

const DROP_IN: &str = "etc/default/grub.d/99-plimsoll.cfg";
const UPDATE: &str = "usr/sbin/update-grub";
/// Ends the drop-in once GRUB's menu has been made from it.
const DONE: &str = "# In the menu.\n";

/// With no arguments, takes ours away. It blocks.
pub fn write(root: &Path, arguments: &[String]) -> io::Result<()> {
    // A shell reads the file, and then GRUB, each with its own quoting.
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_.,:=/+@-".contains(letter);
    if let Some(odd) = arguments
        .iter()
        .find(|argument| !argument.chars().all(is_plain))
    {
        return Err(io::Error::other(format!(
            "the argument {odd:?} has characters that would need quoting"
        )));
    }
    let (file, program) = (root.join(DROP_IN), root.join(UPDATE));
    let text = format!(
        "# From a PerformanceProfile.\nGRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX {}\"\n",
        arguments.join(" ")
    );
    match fs::read_to_string(&file) {
        Ok(old) if old.strip_suffix(DONE) == Some(&text) => return Ok(()),
        Err(_) if arguments.is_empty() => return Ok(()),
        _ if !program.exists() => {
            return Err(io::Error::other(format!("this host has no /{UPDATE}")));
        }
        _ => replace(&file, &text)?,
    }
    let output = Command::new("timeout")
        .args(["--kill-after=10", "300"])
        .arg(program)
        .stdin(Stdio::null())
        .output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "update-grub failed: {}",
            said.lines().last().unwrap_or_default()
        )));
    }
    if arguments.is_empty() {
        fs::remove_file(file)
    } else {
        replace(&file, &(text + DONE))
    }
}

fn replace(file: &Path, text: &str) -> io::Result<()> {
    let staged = file.with_extension("new");
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    fs::write(&staged, text)?;
    fs::File::open(&staged)?.sync_all()?;
    fs::rename(staged, file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::fixture::tree;

    #[test]
    fn the_menu_is_made_once_for_each_change_and_again_after_a_failure() {
        let script = format!(
            "#!/bin/sh\ncd \"${{0%/{UPDATE}}}\"; [ -e broken ] && echo no space >&2 && exit \
             1\nGRUB_CMDLINE_LINUX=ro; . ./{DROP_IN}; echo $GRUB_CMDLINE_LINUX >>menus"
        );
        let root = tree(&[(UPDATE, &script), ("broken", "")]);
        let (root, arguments) = (
            root.path(),
            ["nohz=on".to_owned(), "isolcpus=managed_irq,2-3".to_owned()],
        );
        fs::set_permissions(root.join(UPDATE), fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(
            write(root, &arguments).unwrap_err().to_string(),
            "update-grub failed: no space"
        );
        fs::remove_file(root.join("broken")).unwrap();
        [&arguments[..], &arguments, &[], &[]]
            .iter()
            .for_each(|arguments| write(root, arguments).unwrap());
        assert!(
            write(root, &["a=$(b)".into()])
                .unwrap_err()
                .to_string()
                .contains("quoting")
        );
        assert_eq!(
            fs::read_to_string(root.join("menus")).unwrap(),
            "ro nohz=on isolcpus=managed_irq,2-3\nro\n"
        );
        assert!(!root.join(DROP_IN).exists());
    }
}
