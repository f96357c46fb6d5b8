//! An empty folder on disk or in memory, which projections start from too.

use std::{
    ffi::CString,
    fs, io,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use rustix::mount::{MountFlags, mount};

use crate::files;

/// Makes `folder` unless it is there: in memory if it has a `size`, and owned by `group`. A kill at any point leaves
/// it absent or whole.
pub fn make(folder: &Path, size: Option<i64>, group: Option<u32>) -> io::Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    let inherit_group = if group.is_some() { 0o2000 } else { 0 };
    if let Some(size) = size {
        files::make_dirs(folder, 0o750)?;
        if fs::metadata(folder)?.dev() == fs::metadata(parent)?.dev() {
            let options = format!("size={},mode={:o},gid={}", size.max(1), 0o1777 | inherit_group, group.unwrap_or(0));
            mount("tmpfs", folder, "tmpfs", MountFlags::empty(), CString::new(options)?.as_c_str())
                .map_err(|error| files::at(folder)(error.into()))?;
        }
    } else if !folder.exists() {
        let staged = folder.with_added_extension("new");
        files::make_dirs(&staged, 0o750)?;
        chown(&staged, None, group)?;
        files::set_mode(&staged, 0o777 | inherit_group)?;
        fs::rename(&staged, folder)?;
    }
    Ok(())
}
