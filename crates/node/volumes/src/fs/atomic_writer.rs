//! Writes a set of files so that readers see either all the old ones or all the new ones.
//!
//! The layout is that of kubelet's atomic writer, which programs in pods watch for. Each top-level
//! name is a link into `..data`, which is a link to a directory with a timestamp as its name. An
//! update fills a new such directory, and then swaps `..data`.
//!
//! ```text
//! config.yaml -> ..data/config.yaml
//! ..data -> ..2025_01_31_12_00_00.123456789
//! ..2025_01_31_12_00_00.123456789/config.yaml
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs, io,
    os::unix::fs::{MetadataExt, chown, symlink},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use plimsoll_base::{
    atomic_file::{self, Durability},
    files,
};

use super::tree;

/// The link to the current version of the content.
pub const DATA_LINK: &str = "..data";
const NEW_DATA_LINK: &str = "..data_tmp";
/// The kernel's limits on a path and on each name in it, in bytes. The API server checks neither.
const MAX_PATH: usize = 4096;
const MAX_NAME: usize = 255;

/// Why a file in a volume can't have the path that the pod gives it.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error(
        "the path that starts with \"{0:.60}\" is too long: it may have {MAX_PATH} bytes, and each \
         name in it {MAX_NAME}"
    )]
    TooLong(String),
    #[error("invalid path {0:?}: it must be relative, and not hold or start with '..'")]
    Invalid(String),
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the path {0:?} is used both as a file and as a folder")]
    FileAndDirectory(PathBuf),
    /// The cause comes before the path, since an event cuts a long message short.
    #[error("{source}, in writing {path:?}")]
    File { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// It is shared, since a volume may have one large value under thousands of paths.
    pub content: Arc<[u8]>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// A volume's files, by paths that [`validate_path`] returned.
pub type Payload = BTreeMap<PathBuf, File>;

/// Checks that a file can have `path`, that it stays inside the volume, and that it doesn't collide
/// with the writer's own names. Returns it without its `.` components.
pub fn validate_path(path: &str) -> Result<PathBuf, PathError> {
    if path.len() > MAX_PATH || path.split('/').any(|name| name.len() > MAX_NAME) {
        return Err(PathError::TooLong(path.into()));
    }
    let clean: PathBuf = Path::new(path)
        .components()
        .filter(|component| *component != Component::CurDir)
        .collect();
    let stays_inside = clean
        .components()
        .all(|component| matches!(component, Component::Normal(_)));
    if !stays_inside || clean.as_os_str().is_empty() || is_reserved(clean.as_os_str()) {
        return Err(PathError::Invalid(path.into()));
    }
    Ok(clean)
}

/// Whether a write to `dir` has ever succeeded.
pub fn is_written(dir: &Path) -> bool {
    dir.join(DATA_LINK).exists()
}

/// Makes `dir` hold `payload`, from whatever state an interrupted call left. A call that fails
/// leaves the old content, and nothing of the new. `group` is the pod's `fsGroup`.
pub fn write(dir: &Path, payload: &Payload, group: Option<u32>) -> Result<(), WriteError> {
    let current = fs::read_link(dir.join(DATA_LINK));
    let is_up_to_date = current.is_ok_and(|current| matches(&dir.join(current), payload, group));
    if !is_up_to_date {
        // What an interrupted call left may take up the space that the new content needs.
        remove_stale(dir)?;
        if let Err(error) = swap_in(dir, payload, group) {
            let _ = remove_stale(dir);
            return Err(error);
        }
    }
    let linked = link_top_level_names(dir, payload);
    remove_stale(dir)?;
    Ok(linked?)
}

/// Writes a new version of the content, and points `..data` at it.
fn swap_in(dir: &Path, payload: &Payload, group: Option<u32>) -> Result<(), WriteError> {
    let now = jiff::Timestamp::now();
    let version = PathBuf::from(now.strftime("..%Y_%m_%d_%H_%M_%S.%N").to_string());
    write_version(&dir.join(&version), payload, group)?;
    let temporary = dir.join(NEW_DATA_LINK);
    atomic_file::symlink(
        &version,
        &temporary,
        &dir.join(DATA_LINK),
        Durability::Crash,
    )?;
    Ok(())
}

/// Whether `name` belongs to the writer rather than to the payload.
pub(super) fn is_reserved(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"..")
}

/// Removes all the writer's own entries but `..data` and the version that it links to.
fn remove_stale(dir: &Path) -> io::Result<()> {
    let current = fs::read_link(dir.join(DATA_LINK)).unwrap_or_default();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        if is_reserved(&name) && name != DATA_LINK && name != current {
            tree::remove(&dir.join(name))?;
        }
    }
    Ok(())
}

/// Gives each of the payload's top-level names a link into `..data`, and removes the links of names
/// that it no longer has.
fn link_top_level_names(dir: &Path, payload: &Payload) -> io::Result<()> {
    let mut missing: BTreeSet<_> = payload
        .keys()
        .filter_map(|path| path.iter().next())
        .collect();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_wanted = missing.remove(&*name);
        // An entry that isn't a link is the mount point of another volume inside this one.
        if !is_wanted && !is_reserved(&name) && entry.file_type()?.is_symlink() {
            fs::remove_file(entry.path())?;
        }
    }
    for name in missing {
        symlink(Path::new(DATA_LINK).join(name), dir.join(name))?;
    }
    Ok(())
}

/// With an `fsGroup`, the owner and the group may read every file.
fn effective_mode(file: &File, group: Option<u32>) -> u32 {
    file.mode & 0o777 | if group.is_some() { 0o440 } else { 0 }
}

/// Whether the directory `version` has exactly the files of `payload`, with their modes.
fn matches(version: &Path, payload: &Payload, group: Option<u32>) -> bool {
    let is_same = |(path, file): (&PathBuf, &File)| {
        let path = version.join(path);
        let mode = effective_mode(file, group);
        fs::metadata(&path).is_ok_and(|metadata| metadata.mode() & 0o777 == mode)
            && fs::read(&path).is_ok_and(|content| *content == *file.content)
    };
    payload.iter().all(is_same) && count_files(version).is_ok_and(|count| count == payload.len())
}

fn count_files(dir: &Path) -> io::Result<usize> {
    // This doesn't recurse, since a pod's paths may nest deeper than the stack allows.
    let mut count = 0_usize;
    let mut pending = vec![dir.to_owned()];
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push(entry.path());
            } else {
                count = count.saturating_add(1);
            }
        }
    }
    Ok(count)
}

/// Creates the directory `version`, and writes `payload` into it.
fn write_version(version: &Path, payload: &Payload, group: Option<u32>) -> Result<(), WriteError> {
    // In sorted order, each directory comes after its parent.
    let subdirs: BTreeSet<_> = payload
        .keys()
        .flat_map(|path| path.ancestors().skip(1))
        .filter(|parent| !parent.as_os_str().is_empty())
        .collect();
    if let Some(path) = subdirs.iter().find(|dir| payload.contains_key(**dir)) {
        return Err(WriteError::FileAndDirectory(path.into()));
    }
    // Everything inherits its group from the volume's directory, through the set-group-ID bit.
    let create_dir = |dir: &Path| {
        fs::create_dir(dir)?;
        files::set_mode(dir, if group.is_some() { 0o2755 } else { 0o755 })
    };
    create_dir(version)?;
    for subdir in subdirs {
        create_dir(&version.join(subdir))?;
    }
    for (path, file) in payload {
        let full_path = version.join(path);
        fs::write(&full_path, &file.content).map_err(|source| WriteError::File {
            path: path.clone(),
            source,
        })?;
        if file.owner.is_some() {
            chown(&full_path, file.owner, None)?;
        }
        files::set_mode(&full_path, effective_mode(file, group))?;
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
            .map(|(path, text)| (validate_path(path).unwrap(), file(text)))
            .collect()
    }

    #[test]
    fn an_update_swaps_one_link_and_leaves_nothing_old() {
        let dir = tempfile::tempdir().unwrap();
        let at = |path| dir.path().join(path);
        write(
            dir.path(),
            &payload(&[("old", "1"), ("deep/er/file", "2")]),
            None,
        )
        .unwrap();
        fs::create_dir(at("..2020_interrupted")).unwrap();
        fs::create_dir(at("mount-point")).unwrap();
        let next = payload(&[("./deep/new", "3")]);
        write(dir.path(), &next, None).unwrap();
        assert_eq!(fs::read_to_string(at("deep/new")).unwrap(), "3");
        let version = fs::read_link(at(DATA_LINK)).unwrap();
        let names = BTreeSet::from_iter(files::names(dir.path()));
        assert_eq!(
            names,
            [version.to_str().unwrap(), DATA_LINK, "deep", "mount-point"]
                .map(String::from)
                .into()
        );

        write(dir.path(), &next, None).unwrap();
        assert_eq!(
            fs::read_link(at(DATA_LINK)).unwrap(),
            version,
            "the same content was written again"
        );
    }

    #[test]
    fn a_write_that_fails_leaves_the_old_content_and_nothing_of_the_new() {
        let dir = tempfile::tempdir().unwrap();
        let names = || BTreeSet::from_iter(files::names(dir.path()));
        write(dir.path(), &payload(&[("a", "old")]), None).unwrap();
        let before = names();
        // The first is found out before anything is written, and the second only after `a` is.
        let long = vec!["z".repeat(MAX_NAME); 16].join("/");
        for (bad, words) in [
            ("a/x", "both as a file and as a folder"),
            (&*long, "File name too long"),
        ] {
            fs::create_dir(dir.path().join("..2020_interrupted")).unwrap();
            let error =
                write(dir.path(), &payload(&[("a", "new"), (bad, "new")]), None).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
            assert_eq!(names(), before);
        }
        assert_eq!(fs::read_to_string(dir.path().join("a")).unwrap(), "old");
    }

    #[test]
    fn any_paths_give_all_the_new_files_or_all_the_old_in_one_dated_folder() {
        let dir = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let parts = [
            "a",
            "b",
            ".",
            "é ",
            "x..",
            &"n".repeat(255),
            &"n".repeat(256),
        ];
        let mut written = Payload::new();
        write(dir.path(), &written, None).unwrap();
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
                next.extend(validate_path(&path).map(|path| (path, file)));
            }
            if write(dir.path(), &next, None).is_ok() {
                written = next;
            }
            for (path, file) in &written {
                assert_eq!(
                    *fs::read(dir.path().join(path)).unwrap(),
                    *file.content,
                    "{path:?}"
                );
            }
            assert_eq!(
                files::names(dir.path())
                    .iter()
                    .filter(|name| name.starts_with(".."))
                    .count(),
                2
            );
        }
    }

    #[test]
    fn the_deepest_path_is_written_once_and_a_longer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let deep = payload(&[(&format!("{}file", "d/".repeat(1950)), "1")]);
        let versions = [(); 2].map(|()| {
            write(dir.path(), &deep, None).unwrap();
            fs::read_link(dir.path().join(DATA_LINK)).unwrap()
        });
        assert_eq!(versions[0], versions[1]);
        tree::remove(dir.path()).unwrap();
        for path in ["d/".repeat(500_000), "n".repeat(256)] {
            assert!(
                validate_path(&path)
                    .unwrap_err()
                    .to_string()
                    .contains("is too long")
            );
        }
    }

    #[test]
    fn paths_stay_inside() {
        for path in ["", ".", "/etc/passwd", "a/../../b", "..data", "../x"] {
            assert!(validate_path(path).is_err(), "{path}");
        }
    }
}
