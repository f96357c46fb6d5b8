//! Creates the empty directory that an emptyDir or a projection starts from.
//!
//! Each function leaves an existing directory as it is, and a crash leaves the directory either
//! absent or complete. Any user may write to the directory, and `group` is the pod's `fsGroup`.

use std::{
    ffi::CString,
    fs, io,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use plimsoll_base::files;
use rustix::{
    io::Errno,
    mount::{MountFlags, mount},
};

pub fn create_on_disk(dir: &Path, group: Option<u32>) -> io::Result<()> {
    if dir.exists() {
        return Ok(());
    }
    // The directory gets its name last, so that one which exists has its group and mode.
    let unfinished = dir.with_added_extension("new");
    files::make_dirs(&unfinished, 0o750)?;
    chown(&unfinished, None, group)?;
    files::set_mode(&unfinished, 0o777 | setgid_bit(group))?;
    fs::rename(&unfinished, dir)
}

/// Mounts a tmpfs that holds up to `size` bytes.
pub fn mount_tmpfs(dir: &Path, size: i64, group: Option<u32>) -> io::Result<()> {
    // A size of 0 would mean no limit.
    let size = format!("size={}", size.max(1));
    // `noswap` keeps Secrets off the disk. Linux refuses it before 6.4, and in a user namespace.
    match mount_once(dir, "tmpfs", &format!("{size},noswap"), group) {
        Err(error) if error.kind() == Errno::INVAL.kind() => mount_once(dir, "tmpfs", &size, group),
        result => result,
    }
}

/// Mounts a hugetlbfs with pages of `page_size` bytes. The pod's limit bounds how many it uses.
pub fn mount_hugetlbfs(dir: &Path, page_size: i64, group: Option<u32>) -> io::Result<()> {
    mount_once(dir, "hugetlbfs", &format!("pagesize={page_size}"), group)
}

/// With the set-group-ID bit, new files inherit the directory's group.
fn setgid_bit(group: Option<u32>) -> u32 {
    if group.is_some() { 0o2000 } else { 0 }
}

fn mount_once(dir: &Path, fs_type: &str, options: &str, group: Option<u32>) -> io::Result<()> {
    files::make_dirs(dir, 0o750)?;
    let parent = dir.parent().unwrap_or(dir);
    let is_mounted = fs::metadata(dir)?.dev() != fs::metadata(parent)?.dev();
    if is_mounted {
        return Ok(());
    }
    let mode = 0o1777 | setgid_bit(group);
    let gid = group.unwrap_or(0);
    let options = CString::new(format!("{options},mode={mode:o},gid={gid}"))?;
    mount(
        fs_type,
        dir,
        fs_type,
        MountFlags::empty(),
        options.as_c_str(),
    )
    .map_err(|error| files::at(dir)(error.into()))
}
