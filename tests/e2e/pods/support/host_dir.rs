//! A folder that a test shares with its pods, to steer them and to read what they did even after
//! they are gone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::harness::*;

pub struct HostDir {
    pub path: PathBuf,
}

impl HostDir {
    pub fn new(ns: &Namespace) -> Self {
        let path = ns.sandbox.folder.join("host").join(&ns.name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
        Self { path }
    }

    /// Mounts the folder at `/host` in all of the pod's containers.
    pub fn mount(&self, pod: Value) -> Value {
        pod.volume("host", json!({"hostPath": {"path": self.path}}))
    }

    pub fn touch(&self, file: &str) {
        fs::write(self.path.join(file), "").unwrap();
    }

    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path.join(file)).unwrap();
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap_or_default()
    }

    /// Waits until a file has at least this many whole lines, and returns its text.
    #[track_caller]
    pub fn lines(&self, file: &str, count: usize) -> String {
        let what = format!("{count} lines in {file}");
        eventually(&what, || {
            Some(self.read(file)).filter(|text| text.matches('\n').count() >= count)
        })
    }
}

/// A script that waits for the test to touch a file.
pub fn await_file(file: &str) -> String {
    format!("until [ -e /host/{file} ]; do sleep 0.2; done")
}
