//! Mounts a `subPath` of a projection, such as a ConfigMap volume, from a copy in memory.
//!
//! An update of the volume deletes its old files. If the subPath were bound to one of them, an
//! update between the bind mount and the container's start would fail that start, and a later
//! update would empty a directory under the running container.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::{Component, Path, PathBuf},
    slice,
};

use plimsoll_base::files;

use super::{
    atomic_writer::DATA_LINK,
    erase::{self, COPY},
    mounts,
    sub_path::{self, SubPathError},
    tree, volume_dir,
};

/// A copy is made again if the volume was updated meanwhile, up to this many times.
const MAX_ATTEMPTS: usize = 20;

/// Bind-mounts a copy of `sub_path` of the directory `volume` at `target`.
pub fn bind(volume: &Path, sub_path: &str, target: &Path) -> Result<(), SubPathError> {
    // An earlier run of the container may have left its copy here.
    erase::copies(target);
    let path: PathBuf = Path::new(sub_path)
        .components()
        .filter(|component| *component != Component::CurDir)
        .collect();
    let is_plain = path
        .components()
        .all(|component| matches!(component, Component::Normal(_)));
    if !is_plain || path.as_os_str().is_empty() {
        // An ordinary bind refuses a path that leads outside. An empty path means the whole volume,
        // which needs no copy since no update deletes it.
        return sub_path::bind(volume, sub_path, target);
    }
    let path = path.strip_prefix(DATA_LINK).unwrap_or(&path);

    // The tmpfs is unmounted from here at once. The bind mount keeps it alive, and its memory is
    // freed when that mount goes.
    let staging = target.with_added_extension("new");
    mounts::remove(slice::from_ref(&staging))?;
    let bound = copy_and_bind(volume, path, &staging, target);
    let unmounted = mounts::remove(slice::from_ref(&staging));
    bound?;
    Ok(unmounted?)
}

fn copy_and_bind(
    volume: &Path,
    path: &Path,
    staging: &Path,
    target: &Path,
) -> Result<(), SubPathError> {
    volume_dir::mount_tmpfs(staging, i64::MAX, None)?;
    copy_current(volume, path, &staging.join(COPY))?;
    sub_path::bind(staging, COPY, target)
}

/// Copies `path` from one version of the volume's content, never from a mix of two.
fn copy_current(volume: &Path, path: &Path, to: &Path) -> Result<(), SubPathError> {
    let link = volume.join(DATA_LINK);
    for _ in 0..MAX_ATTEMPTS {
        let version = fs::read_link(&link)?;
        let from = volume.join(&version).join(path);
        // As under kubelet, a subPath that the volume lacks becomes an empty directory.
        let copied = if fs::exists(&from)? {
            copy(&from, to)
        } else {
            create_like(volume, to)
        };
        // An update deletes files only after it has moved the link, so an unchanged link proves
        // that the copy is whole.
        if fs::read_link(&link)? == version {
            return copied;
        }
        tree::remove(to)?;
    }
    Err(SubPathError::KeepsChanging)
}

/// Creates an empty directory with the group and the mode of `volume`.
fn create_like(volume: &Path, dir: &Path) -> Result<(), SubPathError> {
    let metadata = fs::metadata(volume)?;
    fs::create_dir(dir)?;
    chown(dir, None, Some(metadata.gid()))?;
    Ok(files::set_mode(dir, metadata.mode() & 0o7777)?)
}

/// Copies a file or a directory tree, with owners and modes.
fn copy(from: &Path, to: &Path) -> Result<(), SubPathError> {
    let mut pending = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let metadata = fs::symlink_metadata(&from)?;
        if metadata.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(&from)? {
                let name = entry?.file_name();
                pending.push((from.join(&name), to.join(&name)));
            }
        } else if metadata.is_file() {
            fs::copy(&from, &to)?;
        } else {
            return Err(SubPathError::SpecialFile);
        }
        chown(&to, Some(metadata.uid()), Some(metadata.gid()))?;
        files::set_mode(&to, metadata.mode() & 0o7777)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::atomic_writer::{self, File, Payload};

    #[test]
    fn a_copy_has_the_files_of_one_version_with_their_modes() {
        let volume = tempfile::tempdir().unwrap();
        let copies = tempfile::tempdir().unwrap();
        let write = |version: u32| {
            let file = File {
                content: version.to_string().as_bytes().into(),
                mode: 0o640,
                owner: None,
            };
            let payload =
                Payload::from(["conf/a", "conf/deep/b"].map(|path| (path.into(), file.clone())));
            atomic_writer::write(volume.path(), &payload, None).unwrap();
        };
        write(0);
        std::thread::scope(|threads| {
            // There are fewer updates than attempts, so that no copy can run out of them.
            let writer = threads.spawn(|| (1..MAX_ATTEMPTS as u32).for_each(write));
            let to = copies.path().join(COPY);
            loop {
                copy_current(volume.path(), Path::new("conf"), &to).unwrap();
                assert_eq!(
                    fs::read(to.join("a")).unwrap(),
                    fs::read(to.join("deep/b")).unwrap()
                );
                assert_eq!(
                    fs::metadata(to.join("deep/b")).unwrap().mode() & 0o777,
                    0o640
                );
                tree::remove(&to).unwrap();
                if writer.is_finished() {
                    break;
                }
            }
        });
    }

    #[test]
    fn a_missing_sub_path_is_an_empty_folder_with_the_volumes_mode() {
        let volume = tempfile::tempdir().unwrap();
        let copies = tempfile::tempdir().unwrap();
        let file = File {
            content: b"x"[..].into(),
            mode: 0o644,
            owner: None,
        };
        atomic_writer::write(volume.path(), &Payload::from([("a".into(), file)]), None).unwrap();
        files::set_mode(volume.path(), 0o1777).unwrap();
        let to = copies.path().join(COPY);
        copy_current(volume.path(), Path::new("absent"), &to).unwrap();
        assert_eq!(fs::metadata(&to).unwrap().mode(), 0o41777);
        assert!(files::names(&to).is_empty());
    }
}
