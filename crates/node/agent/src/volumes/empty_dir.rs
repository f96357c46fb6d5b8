//! An empty folder on disk, in memory or in huge pages. Projections start from one too.

use std::{
    ffi::CString,
    fs, io,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use k8s_openapi::api::core::v1::PodSpec;
use plimsoll_model::{Quantity, requests::pod_requests};
use rustix::{
    io::Errno,
    mount::{MountFlags, mount},
};

use crate::files;

/// Makes `folder` unless it is there: in memory if it has a `size`, and owned by `group`. A kill at
/// any point leaves it absent or whole.
pub fn make(folder: &Path, size: Option<i64>, group: Option<u32>) -> io::Result<()> {
    if let Some(size) = size {
        make_in_memory(folder, size, group)?;
    } else if !folder.exists() {
        let staged = folder.with_added_extension("new");
        files::make_dirs(&staged, 0o750)?;
        chown(&staged, None, group)?;
        files::set_mode(&staged, 0o777 | inherited(group))?;
        fs::rename(&staged, folder)?;
    }
    Ok(())
}

fn make_in_memory(folder: &Path, size: i64, group: Option<u32>) -> io::Result<()> {
    // `noswap` keeps Secrets off the disk. Linux refuses it before 6.4, and in a user namespace.
    let size = format!("size={}", size.max(1));
    match mount_once(folder, "tmpfs", &format!("{size},noswap"), group) {
        Err(error) if error.kind() == Errno::INVAL.kind() => {
            mount_once(folder, "tmpfs", &size, group)
        }
        done => done,
    }
}

/// The same with pages of `page` bytes. The pod's limit bounds how many it takes.
pub fn make_huge(folder: &Path, page: i64, group: Option<u32>) -> io::Result<()> {
    mount_once(folder, "hugetlbfs", &format!("pagesize={page}"), group)
}

/// The size of page that a medium means. `suffix` is empty, or such as `-2Mi`.
pub fn page_size(spec: &PodSpec, suffix: &str) -> Result<i64, String> {
    let bytes = |text: &str| Some(text.strip_prefix('-')?.parse::<Quantity>().ok()?.value());
    let requests = pod_requests(spec);
    let sizes = requests
        .iter()
        .filter(|(_, amount)| *amount > 0)
        .filter_map(|(name, _)| bytes(name.strip_prefix("hugepages")?));
    match Vec::from_iter(sizes.filter(|size| suffix.is_empty() || bytes(suffix) == Some(*size)))[..]
    {
        [size] => Ok(size),
        [] => Err(format!(
            "the medium HugePages{suffix} needs a container that requests such pages"
        )),
        _ => {
            Err("the pod requests huge pages of several sizes, so the medium must name one".into())
        }
    }
}

fn inherited(group: Option<u32>) -> u32 {
    if group.is_some() { 0o2000 } else { 0 }
}

fn mount_once(folder: &Path, kind: &str, options: &str, group: Option<u32>) -> io::Result<()> {
    files::make_dirs(folder, 0o750)?;
    if fs::metadata(folder)?.dev() != fs::metadata(folder.parent().unwrap_or(folder))?.dev() {
        return Ok(());
    }
    let options = CString::new(format!(
        "{options},mode={:o},gid={}",
        0o1777 | inherited(group),
        group.unwrap_or(0)
    ))?;
    mount(kind, folder, kind, MountFlags::empty(), options.as_c_str())
        .map_err(|error| files::at(folder)(error.into()))
}
