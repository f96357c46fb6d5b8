//! A folder that stands in for a host's root in tests.

use crate::host::{CPU_FOLDER, NUMA_FOLDER};

/// Writes each file with its text. In a path, `CPUS` and `NODES` stand for those folders in `sys`.
pub fn fake_root(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in files {
        let file = file
            .replace("CPUS", CPU_FOLDER)
            .replace("NODES", NUMA_FOLDER);
        let path = root.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}
