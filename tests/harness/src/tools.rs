//! A tools folder of a test's own, in which it chooses the releases.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// The folder that scripts/setup has filled.
pub fn installed_tools() -> PathBuf {
    let chosen = std::env::var_os("PLIMSOLL_TOOLS").filter(|folder| !folder.is_empty());
    chosen.map_or("/usr/local/lib/plimsoll".into(), PathBuf::from)
}

/// At first it has links to all that is installed. Give its path in `PLIMSOLL_TOOLS`.
pub struct ToolsFolder(TempDir);

impl Default for ToolsFolder {
    fn default() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.take_defaults();
        folder
    }
}

impl ToolsFolder {
    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// Takes the programs of an earlier release that scripts/setup installs for the tests, such as
    /// `etcd-3.4`.
    pub fn with(self, release: &str) -> Self {
        let programs = installed_tools().join(format!(".{release}/bin"));
        if release.starts_with("etcd-") {
            self.remove("etcdutl");
        }
        self.link_all(&programs);
        self
    }

    /// Goes back to the releases that are installed, as running the set-up would.
    pub fn take_defaults(&self) {
        self.link_all(&installed_tools());
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.0.path().join(name)).unwrap();
    }

    /// Writes a program that says it is `version`, and otherwise runs `script`.
    pub fn write_stand_in(path: &Path, version: &str, script: &str) {
        let answer = format!("[ \"$1\" != --version ] || exec echo Kubernetes v{version}");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("#!/bin/sh\n{answer}\n{script}\n")).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    fn link_all(&self, folder: &Path) {
        let entries = fs::read_dir(folder)
            .unwrap_or_else(|error| panic!("{}: {error}. Run scripts/setup", folder.display()));
        for entry in entries.map(Result::unwrap) {
            let link = self.0.path().join(entry.file_name());
            let _ = fs::remove_file(&link);
            symlink(entry.path(), link).unwrap();
        }
    }
}
