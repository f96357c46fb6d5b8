//! What folders take on disk. A container's logs are the folder `<the pod's log folder>/<its
//! name>`.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    fs::File,
    io::{BufRead, BufReader},
    mem::MaybeUninit,
    ops::AddAssign,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use plimsoll_cri::v1::{FilesystemUsage, ImageFsInfoResponse};
pub use plimsoll_node_host::machine::{Filesystem, filesystem};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, Stat};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.inodes += other.inodes;
    }
}

/// The blocks and inodes of a folder and all in it, as `du -x` counts. Links aren't followed.
/// `None` if it is missing.
pub fn usage(folder: &Path) -> Option<Usage> {
    usage_within(folder, u64::MAX)
}

/// Gives up, with a figure that is too low, once it has counted more than `most` inodes.
pub(crate) fn usage_within(folder: &Path, most: u64) -> Option<Usage> {
    let top = open(CWD, folder)?;
    let stat = rustix::fs::fstat(&top).ok()?;
    let mut scan = Scan {
        usage: Usage::default(),
        top: stat,
        linked: HashSet::new(),
        most,
    };
    scan.count(&stat);
    // By descriptor, since a pod can swap a folder for a link meanwhile, and nest deeper than a
    // path can be long.
    let mut open_folders = vec![(scan.list(&top), top)];
    while let Some((children, parent)) = open_folders
        .last_mut()
        .filter(|_| scan.usage.inodes <= most)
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
    usage: Usage,
    top: Stat,
    /// Files with several names that were counted already.
    linked: HashSet<u64>,
    most: u64,
}

impl Scan {
    /// Counts a folder's entries, and returns the folders among them.
    fn list(&mut self, folder: &OwnedFd) -> Vec<CString> {
        let (mut buffer, mut folders) = ([MaybeUninit::uninit(); 8 << 10], Vec::new());
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(Ok(entry)) = entries.next().filter(|_| self.usage.inodes <= self.most) {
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

    /// Says whether it is a folder.
    fn count(&mut self, stat: &Stat) -> bool {
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        if is_folder || stat.st_nlink < 2 || self.linked.insert(stat.st_ino) {
            self.usage += Usage {
                bytes: stat.st_blocks as u64 * 512,
                inodes: 1,
            };
        }
        is_folder
    }
}

/// The upper folder of the overlay that is a process's root.
pub(crate) fn upper_folder(pid: u32) -> Option<PathBuf> {
    let table = BufReader::new(File::open(format!("/proc/{pid}/mountinfo")).ok()?);
    let root = table
        .lines()
        .map_while(Result::ok)
        .find(|line| line.split(' ').nth(4) == Some("/"))?;
    let upper = root
        .rsplit(' ')
        .next()?
        .split(',')
        .find_map(|option| option.strip_prefix("upperdir="))?;
    Some(upper.replace("\\040", " ").into())
}

/// A container's writable layer as the runtime last measured it, for where
/// [`crate::Cgroup::writable_layer`] finds none.
pub async fn layer_by_runtime(runtime: &plimsoll_cri::RuntimeClient, id: &str) -> Option<Usage> {
    let layer = runtime.container_stats(id).await.ok()??.writable_layer?;
    Some(Usage {
        bytes: layer.used_bytes?.value,
        inodes: layer.inodes_used.unwrap_or_default().value,
    })
}

/// Where a runtime keeps things: a folder on each file system, and what the runtime has there.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeStore {
    pub images: (PathBuf, Usage),
    /// For writable layers. It is that of the images, unless the store is split, as CRI-O's can be.
    pub containers: (PathBuf, Usage),
}

impl RuntimeStore {
    fn of(info: ImageFsInfoResponse) -> Option<Self> {
        // As under kubelet, only the first of each list counts.
        let first = |list: Vec<FilesystemUsage>| {
            let FilesystemUsage {
                fs_id,
                used_bytes,
                inodes_used,
            } = list.into_iter().next()?;
            let usage = Usage {
                bytes: used_bytes.unwrap_or_default().value,
                inodes: inodes_used.unwrap_or_default().value,
            };
            Some((PathBuf::from(fs_id?.mountpoint), usage))
        };
        let images = first(info.image_filesystems)?;
        Some(Self {
            containers: first(info.container_filesystems).unwrap_or_else(|| images.clone()),
            images,
        })
    }
}

pub async fn runtime_store(runtime: &plimsoll_cri::RuntimeClient) -> Option<RuntimeStore> {
    RuntimeStore::of(runtime.image_fs_info().await.ok()?)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, process::Command};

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
            let store = RuntimeStore::of(info).unwrap();
            [store.images.0, store.containers.0]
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
        assert_eq!(usage(top.path()), Some(Usage { bytes, inodes: 9 }));
        assert_eq!(usage_within(top.path(), 3).unwrap().inodes, 4);
        assert_eq!((usage(&at("out")), usage(&at("absent"))), (None, None));
    }
}
