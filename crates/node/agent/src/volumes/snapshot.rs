//! A subPath of a volume that the agent writes, such as a ConfigMap's. The container gets a copy in
//! memory.
//!
//! An update deletes the volume's old files. If the subPath were bound to one of them, an update
//! between the bind and the container's start would fail that start, and a later one would empty a
//! folder under the running container.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, chown},
    path::{Component, Path, PathBuf},
};

use super::{atomic::DATA, empty_dir, mounts, sub_path, tree};
use crate::files;

/// A copy is made again if the volume changed meanwhile, up to this many times.
const TRIES: usize = 20;
const COPY: &str = "copy";

/// Binds a copy of `inner`, a path within `volume`, at `target`.
pub fn bind(volume: &Path, inner: &str, target: &Path) -> io::Result<()> {
    let path: PathBuf = Path::new(inner)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let is_plain = path
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    if !is_plain || path.as_os_str().is_empty() {
        // That refuses what leads outside. The whole volume needs no copy, since no update deletes
        // it.
        return sub_path::bind(volume, inner, target);
    }
    // The bind keeps this file system alive after it is unmounted here, and it goes when the bind
    // does.
    let staging = [target.with_added_extension("new")];
    let [folder] = &staging;
    mounts::remove(&staging)?;
    let bound = empty_dir::make(folder, Some(i64::MAX), None)
        .and_then(|()| {
            copy_current(
                volume,
                path.strip_prefix(DATA).unwrap_or(&path),
                &folder.join(COPY),
            )
        })
        .and_then(|()| sub_path::bind(folder, COPY, target));
    bound.and(mounts::remove(&staging))
}

fn copy_current(volume: &Path, inner: &Path, to: &Path) -> io::Result<()> {
    let link = volume.join(DATA);
    for _ in 0..TRIES {
        let dated = fs::read_link(&link)?;
        let from = volume.join(&dated).join(inner);
        // As under kubelet, what the volume lacks is an empty folder.
        let copied = if fs::exists(&from)? {
            copy(&from, to)
        } else {
            fs::create_dir(to)
        };
        // Files are deleted only after the link has moved on.
        if fs::read_link(&link)? == dated {
            return copied;
        }
        tree::remove(to)?;
    }
    Err(io::Error::other("the volume keeps changing"))
}

/// Copies a file or a folder, with owners and modes.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let mut left = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = left.pop() {
        let found = fs::symlink_metadata(&from)?;
        if found.is_dir() {
            fs::create_dir(&to)?;
            for entry in fs::read_dir(&from)? {
                let name = entry?.file_name();
                left.push((from.join(&name), to.join(&name)));
            }
        } else if found.is_file() {
            fs::copy(&from, &to)?;
        } else {
            return Err(io::Error::other(
                "it holds something other than files and folders",
            ));
        }
        chown(&to, Some(found.uid()), Some(found.gid()))?;
        files::set_mode(&to, found.mode() & 0o7777)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::atomic::{self, File, Payload};

    #[test]
    fn a_copy_has_the_files_of_one_version_with_their_modes() {
        let (volume, copies) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let write = |version: u32| {
            let file = File {
                content: version.to_string().as_bytes().into(),
                mode: 0o640,
                owner: None,
            };
            let payload =
                Payload::from(["conf/a", "conf/deep/b"].map(|path| (path.into(), file.clone())));
            atomic::write(volume.path(), &payload, None).unwrap();
        };
        write(0);
        std::thread::scope(|threads| {
            // Fewer updates than tries, so that no copy can run out of them.
            let writer = threads.spawn(|| (1..TRIES as u32).for_each(write));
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
}
