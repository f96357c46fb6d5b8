//! Measures disk usage: by scanning a folder, or by asking the runtime.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    mem::MaybeUninit,
    ops::AddAssign,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use plimsoll_base::mountinfo;
use plimsoll_cri::{
    RuntimeClient,
    v1::{FilesystemUsage, ImageFsInfoResponse},
};
pub use plimsoll_node_host::machine::{Filesystem, filesystem};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, Stat};

/// The space and the inodes that some files take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskUsage {
    pub bytes: u64,
    pub inodes: u64,
}

impl AddAssign for DiskUsage {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.inodes += other.inodes;
    }
}

/// Counts the blocks and inodes of a folder and everything in it, as `du -x` does. Symbolic links
/// aren't followed. Returns `None` if the folder is missing.
pub fn usage(folder: &Path) -> Option<DiskUsage> {
    usage_within(folder, u64::MAX)
}

/// Like [`usage`], but stops once it has counted more than `max_inodes`. The result is then too
/// low.
pub(crate) fn usage_within(folder: &Path, max_inodes: u64) -> Option<DiskUsage> {
    let top = open(CWD, folder)?;
    let stat = rustix::fs::fstat(&top).ok()?;
    let mut scan = Scan {
        usage: DiskUsage::default(),
        top: stat,
        linked: HashSet::new(),
        max_inodes,
    };
    scan.count(&stat);
    // The walk uses descriptors and not paths, since a pod can swap a folder for a link meanwhile,
    // and can nest folders deeper than a path can be long.
    let mut open_folders = vec![(scan.list(&top), top)];
    while let Some((children, parent)) = open_folders
        .last_mut()
        .filter(|_| scan.usage.inodes <= max_inodes)
    {
        let child = children.pop().and_then(|name| open(&*parent, name));
        if children.is_empty() {
            open_folders.pop();
        }
        open_folders.extend(child.map(|child| (scan.list(&child), child)));
    }
    Some(scan.usage)
}

fn open(parent: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty()).ok()
}

struct Scan {
    usage: DiskUsage,
    top: Stat,
    /// The inodes with several hard links that have been counted already.
    linked: HashSet<u64>,
    max_inodes: u64,
}

impl Scan {
    /// Counts a folder's entries, and returns the folders among them.
    fn list(&mut self, folder: &OwnedFd) -> Vec<CString> {
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut folders = Vec::new();
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(Ok(entry)) = entries
            .next()
            .filter(|_| self.usage.inodes <= self.max_inodes)
        {
            let name: &CStr = entry.file_name();
            if name != c"."
                && name != c".."
                && let Ok(stat) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                && stat.st_dev == self.top.st_dev
                && self.count(&stat)
            {
                folders.push(name.to_owned());
            }
        }
        folders
    }

    /// Counts one file, and returns whether it is a folder.
    fn count(&mut self, stat: &Stat) -> bool {
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        if is_folder || stat.st_nlink < 2 || self.linked.insert(stat.st_ino) {
            self.usage += DiskUsage {
                bytes: stat.st_blocks as u64 * 512,
                inodes: 1,
            };
        }
        is_folder
    }
}

/// Finds the upper folder of the overlay that is a process's root.
pub(crate) fn overlay_upper_folder(pid: u32) -> Option<PathBuf> {
    let root = mountinfo::find(pid, |mount| mount.mount_point == Path::new("/")).ok()??;
    root.super_option("upperdir").map(PathBuf::from)
}

/// Asks the runtime for its last measurement of a container's writable layer. This is the fallback
/// where [`crate::Cgroup::writable_layer`] finds no folder to scan.
pub async fn writable_layer_from_runtime(runtime: &RuntimeClient, id: &str) -> Option<DiskUsage> {
    let layer = runtime.container_stats(id).await.ok()??.writable_layer?;
    Some(DiskUsage {
        bytes: layer.used_bytes?.value,
        inodes: layer.inodes_used.unwrap_or_default().value,
    })
}

/// Where the runtime keeps images and writable layers.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeFilesystems {
    pub images: RuntimeFilesystem,
    /// The same as `images`, unless the runtime splits its storage, as CRI-O can.
    pub containers: RuntimeFilesystem,
}

/// A folder on one of the runtime's file systems, and what the runtime uses there.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeFilesystem {
    pub folder: PathBuf,
    pub usage: DiskUsage,
}

impl RuntimeFilesystems {
    fn of(info: ImageFsInfoResponse) -> Option<Self> {
        // As under kubelet, only the first of each list counts.
        let first = |list: Vec<FilesystemUsage>| {
            let FilesystemUsage {
                fs_id,
                used_bytes,
                inodes_used,
            } = list.into_iter().next()?;
            let usage = DiskUsage {
                bytes: used_bytes.unwrap_or_default().value,
                inodes: inodes_used.unwrap_or_default().value,
            };
            Some(RuntimeFilesystem {
                folder: fs_id?.mountpoint.into(),
                usage,
            })
        };
        let images = first(info.image_filesystems)?;
        Some(Self {
            containers: first(info.container_filesystems).unwrap_or_else(|| images.clone()),
            images,
        })
    }
}

/// Calls the runtime's `ImageFsInfo`.
pub async fn runtime_filesystems(runtime: &RuntimeClient) -> Option<RuntimeFilesystems> {
    RuntimeFilesystems::of(runtime.image_fs_info().await.ok()?)
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        os::unix::fs::symlink,
        process::Command,
    };

    use super::*;

    #[test]
    fn writable_layers_are_with_the_first_image_store_unless_the_runtime_names_another() {
        let list = |folders: &[&str]| {
            let id = |folder: &&str| plimsoll_cri::v1::FilesystemIdentifier {
                mountpoint: folder.to_string(),
            };
            folders
                .iter()
                .map(|folder| FilesystemUsage {
                    fs_id: Some(id(folder)),
                    ..Default::default()
                })
                .collect()
        };
        let folders = |images, containers| {
            let info = ImageFsInfoResponse {
                image_filesystems: list(images),
                container_filesystems: list(containers),
            };
            let store = RuntimeFilesystems::of(info).unwrap();
            [store.images.folder, store.containers.folder]
        };
        assert_eq!(
            folders(&["/first", "/second"], &[]),
            ["/first", "/first"].map(PathBuf::from)
        );
        assert_eq!(
            folders(&["/images"], &["/layers"]),
            ["/images", "/layers"].map(PathBuf::from)
        );
    }

    #[test]
    fn agrees_with_du_and_follows_no_link() {
        let top = tempfile::tempdir().unwrap();
        let at = |name| top.path().join(name);
        for folder in ["a/b/c", "a/d", "e"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        fs::write(at("a/b/c/file"), [1; 100_000]).unwrap();
        fs::hard_link(at("a/b/c/file"), at("e/again")).unwrap();
        File::create(at("a/d/sparse"))
            .unwrap()
            .set_len(1 << 30)
            .unwrap();
        symlink("/usr", at("out")).unwrap();
        let du = Command::new("du")
            .arg("-sxB1")
            .arg(top.path())
            .output()
            .unwrap()
            .stdout;
        let bytes = String::from_utf8(du)
            .unwrap()
            .split('\t')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert_eq!(usage(top.path()), Some(DiskUsage { bytes, inodes: 9 }));
        assert_eq!(usage_within(top.path(), 3).unwrap().inodes, 4);
        assert_eq!((usage(&at("out")), usage(&at("absent"))), (None, None));
    }
}
