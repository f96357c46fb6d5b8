//! The files that a client's identity was read from, and telling when one has changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::kubeconfig;

/// The files are looked at before a request, at most this often, so an idle client costs nothing.
const PERIOD: Duration = Duration::from_secs(1);
const POD_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// Inode, size and time of change.
type Version = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub(crate) struct Sources {
    files: Vec<(PathBuf, Version)>,
    looked: Option<Instant>,
}

impl Sources {
    /// Call it before the files are read, so that no change can fall in between.
    pub(crate) fn of(kubeconfig: Option<&Path>, certificate: Option<PathBuf>) -> Self {
        let with_version = |file: PathBuf| (file.clone(), version(&file));
        let own = kubeconfig::own_files(kubeconfig)
            .into_iter()
            .chain(certificate);
        let mut files: Vec<_> = own.map(with_version).collect();
        match kubeconfig::read(kubeconfig) {
            Ok(config) => {
                files.extend(kubeconfig::key_files(&config).map(|file| with_version(file.into())))
            }
            Err(_) => files.push(with_version(POD_AUTHORITY.into())),
        }
        Self {
            files,
            looked: None,
        }
    }

    /// True once for each change.
    pub(crate) fn have_changed(&mut self) -> bool {
        if self.looked.is_some_and(|looked| looked.elapsed() < PERIOD) {
            return false;
        }
        self.looked = Some(Instant::now());
        let mut changed = false;
        for (file, known) in &mut self.files {
            let now = version(file);
            changed |= std::mem::replace(known, now) != now;
        }
        changed
    }
}

fn version(file: &Path) -> Version {
    file.metadata()
        .ok()
        .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
