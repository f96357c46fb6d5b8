//! A tree of files that stands in for a host.

use crate::host::{CPUS, NODES};

pub fn tree(entries: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in entries {
        let path = root
            .path()
            .join(file.replace("CPUS", CPUS).replace("NODES", NODES));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}
