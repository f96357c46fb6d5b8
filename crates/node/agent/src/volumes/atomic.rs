//! Writes a set of files so that readers see all the old ones or all the new ones.
//!
//! The layout is the one that programs in pods watch for: each top-level name links into `..data`,
//! which links to a dated folder. Swapping `..data` is the update.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    os::unix::fs::{MetadataExt, chown, symlink},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::tree;
use crate::files;

pub const DATA: &str = "..data";
/// The kernel's limits, in bytes. The API server has none.
const LONGEST_PATH: usize = 4096;
const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// Shared, since a volume may name one large value under thousands of paths.
    pub content: Arc<[u8]>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// By path within the volume.
pub type Payload = BTreeMap<PathBuf, File>;

/// `path` without `.` parts, if a file can have it, and it stays inside a volume and clear of our
/// own names.
pub fn checked(path: &str) -> Result<PathBuf, String> {
    if path.len() > LONGEST_PATH || path.split('/').any(|name| name.len() > LONGEST_NAME) {
        let limits =
            format!("it may have {LONGEST_PATH} bytes, and each name in it {LONGEST_NAME}");
        return Err(format!(
            "the path that starts with \"{path:.60}\" is too long: {limits}"
        ));
    }
    let clean: PathBuf = Path::new(path)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let inside = clean
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    if inside && !clean.as_os_str().is_empty() && !is_ours(clean.as_os_str()) {
        Ok(clean)
    } else {
        Err(format!(
            "invalid path {path:?}: it must be relative, and not hold or start with '..'"
        ))
    }
}

pub fn is_written(folder: &Path) -> bool {
    folder.join(DATA).exists()
}

/// Makes `folder` hold `payload`, from whatever state an interrupted call left. A call that fails
/// leaves the old content, and nothing of the new.
pub fn write(folder: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    let current = fs::read_link(folder.join(DATA)).ok();
    if !current.is_some_and(|current| holds(&folder.join(current), payload, group)) {
        // What an interrupted call left may take the room that the new content needs.
        remove_stale(folder)?;
        swap_in(folder, payload, group).inspect_err(|_| drop(remove_stale(folder)))?;
    }
    let linked = link_names(folder, payload);
    remove_stale(folder).and(linked)
}

fn swap_in(folder: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    let dated = PathBuf::from(
        jiff::Timestamp::now()
            .strftime("..%Y_%m_%d_%H_%M_%S.%N")
            .to_string(),
    );
    fill(&folder.join(&dated), payload, group)?;
    let staged = folder.join("..data_tmp");
    symlink(&dated, &staged)?;
    fs::rename(&staged, folder.join(DATA))
}

fn is_ours(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"..")
}

/// Removes all our own entries but `..data` and the dated folder that it links to.
fn remove_stale(folder: &Path) -> io::Result<()> {
    let current = fs::read_link(folder.join(DATA)).unwrap_or_default();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if is_ours(&name) && name != DATA && name != current {
            tree::remove(&folder.join(name))?;
        }
    }
    Ok(())
}

/// Gives each of the payload's top-level names a link into `..data`, and removes the links of all
/// others.
fn link_names(folder: &Path, payload: &Payload) -> io::Result<()> {
    let mut missing: BTreeSet<_> = payload
        .keys()
        .filter_map(|path| path.iter().next())
        .collect();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        // What isn't a link is a mount point, for a volume that is mounted inside this one.
        if !missing.remove(&*name) && !is_ours(&name) && entry.file_type()?.is_symlink() {
            fs::remove_file(entry.path())?;
        }
    }
    missing
        .into_iter()
        .try_for_each(|name| symlink(Path::new(DATA).join(name), folder.join(name)))
}

/// With an fsGroup, the group may read everything.
fn mode(file: &File, group: Option<u32>) -> u32 {
    file.mode & 0o777 | if group.is_some() { 0o440 } else { 0 }
}

fn holds(folder: &Path, payload: &Payload, group: Option<u32>) -> bool {
    let same = |(path, file): (&PathBuf, &File)| {
        let path = folder.join(path);
        fs::metadata(&path).is_ok_and(|found| found.mode() & 0o777 == mode(file, group))
            && fs::read(&path).is_ok_and(|content| *content == *file.content)
    };
    payload.iter().all(same) && count_files(folder).is_ok_and(|count| count == payload.len())
}

fn count_files(folder: &Path) -> io::Result<usize> {
    // A loop, since a pod's paths may nest deeper than the stack allows.
    let (mut count, mut left) = (0_usize, vec![folder.to_owned()]);
    while let Some(folder) = left.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                left.push(entry.path());
            } else {
                count = count.saturating_add(1);
            }
        }
    }
    Ok(count)
}

fn fill(folder: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    // The group comes from the volume's own folder, by its set-group-ID bit.
    let make = |folder: &Path| {
        fs::create_dir(folder)?;
        files::set_mode(folder, if group.is_some() { 0o2755 } else { 0o755 })
    };
    let parents = payload.keys().flat_map(|path| path.ancestors().skip(1));
    let parents: BTreeSet<_> = parents
        .filter(|parent| !parent.as_os_str().is_empty())
        .collect();
    if let Some(both) = parents.iter().find(|parent| payload.contains_key(**parent)) {
        return Err(io::Error::other(format!(
            "the path {both:?} is used both as a file and as a folder"
        )));
    }
    make(folder)?;
    parents
        .into_iter()
        .try_for_each(|parent| make(&folder.join(parent)))?;
    for (path, file) in payload {
        // The cause comes first, since an event cuts a long message short.
        let failed = |error: io::Error| {
            io::Error::new(error.kind(), format!("{error}, in writing {path:?}"))
        };
        let path = folder.join(path);
        fs::write(&path, &file.content).map_err(failed)?;
        if file.owner.is_some() {
            chown(&path, file.owner, None)?;
        }
        files::set_mode(&path, mode(file, group))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payload(files: &[(&str, &str)]) -> Payload {
        let file = |text: &str| File {
            content: text.as_bytes().into(),
            mode: 0o644,
            owner: None,
        };
        files
            .iter()
            .map(|(path, text)| (checked(path).unwrap(), file(text)))
            .collect()
    }

    #[test]
    fn an_update_swaps_one_link_and_leaves_nothing_old() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path| folder.path().join(path);
        write(
            folder.path(),
            &payload(&[("old", "1"), ("deep/er/file", "2")]),
            None,
        )
        .unwrap();
        fs::create_dir(at("..2020_interrupted")).unwrap();
        fs::create_dir(at("mount-point")).unwrap();
        let next = payload(&[("./deep/new", "3")]);
        write(folder.path(), &next, None).unwrap();
        assert_eq!(fs::read_to_string(at("deep/new")).unwrap(), "3");
        let dated = fs::read_link(at(DATA)).unwrap();
        let names = BTreeSet::from_iter(files::names(folder.path()));
        assert_eq!(
            names,
            [dated.to_str().unwrap(), DATA, "deep", "mount-point"]
                .map(String::from)
                .into()
        );

        write(folder.path(), &next, None).unwrap();
        assert_eq!(
            fs::read_link(at(DATA)).unwrap(),
            dated,
            "the same content was written again"
        );
    }

    #[test]
    fn a_write_that_fails_leaves_the_old_content_and_nothing_of_the_new() {
        let folder = tempfile::tempdir().unwrap();
        let names = || BTreeSet::from_iter(files::names(folder.path()));
        write(folder.path(), &payload(&[("a", "old")]), None).unwrap();
        let before = names();
        // The first is found out before anything is written, and the second only after `a` is.
        let long = vec!["z".repeat(LONGEST_NAME); 16].join("/");
        for (bad, words) in [
            ("a/x", "both as a file and as a folder"),
            (&*long, "File name too long"),
        ] {
            fs::create_dir(folder.path().join("..2020_interrupted")).unwrap();
            let error =
                write(folder.path(), &payload(&[("a", "new"), (bad, "new")]), None).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
            assert_eq!(names(), before);
        }
        assert_eq!(fs::read_to_string(folder.path().join("a")).unwrap(), "old");
    }

    #[test]
    fn any_paths_give_all_the_new_files_or_all_the_old_in_one_dated_folder() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let parts = [
            "a",
            "b",
            ".",
            "é ",
            "x..",
            &"n".repeat(255),
            &"n".repeat(256),
        ];
        let mut shown = Payload::new();
        write(folder.path(), &shown, None).unwrap();
        for round in 0..300 {
            let mut next = Payload::new();
            for _ in 0..random.usize(..5) {
                let path = Vec::from_iter(
                    (0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]),
                )
                .join("/");
                let file = File {
                    content: round.to_string().as_bytes().into(),
                    mode: 0o644,
                    owner: None,
                };
                next.extend(checked(&path).map(|path| (path, file)));
            }
            if write(folder.path(), &next, None).is_ok() {
                shown = next;
            }
            for (path, file) in &shown {
                assert_eq!(
                    *fs::read(folder.path().join(path)).unwrap(),
                    *file.content,
                    "{path:?}"
                );
            }
            assert_eq!(
                files::names(folder.path())
                    .iter()
                    .filter(|name| name.starts_with(".."))
                    .count(),
                2
            );
        }
    }

    #[test]
    fn the_deepest_path_is_written_once_and_a_longer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let deep = payload(&[(&format!("{}file", "d/".repeat(1950)), "1")]);
        let versions = [(); 2].map(|()| {
            write(folder.path(), &deep, None).unwrap();
            fs::read_link(folder.path().join(DATA)).unwrap()
        });
        assert_eq!(versions[0], versions[1]);
        tree::remove(folder.path()).unwrap();
        for path in ["d/".repeat(500_000), "n".repeat(256)] {
            assert!(checked(&path).unwrap_err().contains("is too long"));
        }
    }

    #[test]
    fn paths_stay_inside() {
        for path in ["", ".", "/etc/passwd", "a/../../b", "..data", "../x"] {
            assert!(checked(path).is_err(), "{path}");
        }
    }
}
