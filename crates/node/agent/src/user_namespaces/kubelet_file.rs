//! The file in a pod's folder from which kubelet learns the pod's range of IDs. Everything here
//! blocks.

use std::{fs, io, path::Path};

use plimsoll_base::files;
use serde_json::{Value, json};

use super::IdRange;

const NAME: &str = "userns";

/// Returns `None` if the file is missing or damaged.
pub fn read(pod_dir: &Path) -> Option<IdRange> {
    let found: Value = serde_json::from_slice(&fs::read(pod_dir.join(NAME)).ok()?).ok()?;
    let number = |pointer| u32::try_from(found.pointer(pointer)?.as_u64()?).ok();
    Some(IdRange {
        first: number("/uidMappings/0/hostId")?,
        count: number("/uidMappings/0/length")?,
    })
}

pub fn write(pod_dir: &Path, range: IdRange) -> io::Result<()> {
    let mappings = json!([{"hostId": range.first, "containerId": 0, "length": range.count}]);
    let content = json!({"uidMappings": mappings, "gidMappings": mappings});
    files::make_dirs(pod_dir, 0o750)?;
    files::replace_private(&pod_dir.join(NAME), content.to_string().as_bytes())
}

pub fn remove(pod_dir: &Path) -> io::Result<()> {
    files::absent_ok(fs::remove_file(pod_dir.join(NAME)))
}
