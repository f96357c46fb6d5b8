//! Writes a set of files so that readers see all the old ones or all the new ones.
//!
//! The layout is the one that programs in pods watch for: each top-level name links into `..data`, which links to a
//! dated folder. Swapping `..data` is the update.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::{MetadataExt, chown, symlink},
    path::{Component, Path, PathBuf},
};

use crate::files;

const DATA: &str = "..data";

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub content: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// By path within the volume.
pub type Payload = BTreeMap<PathBuf, File>;

/// `path` without `.` parts, if it stays inside a volume and clear of our own names.
pub fn checked(path: &str) -> Result<PathBuf, String> {
    let clean: PathBuf = Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
    let inside = clean.components().all(|part| matches!(part, Component::Normal(_)));
    if inside && !clean.as_os_str().is_empty() && !clean.as_os_str().as_encoded_bytes().starts_with(b"..") {
        Ok(clean)
    } else {
        Err(format!("invalid path {path:?}: it must be relative, and not hold or start with '..'"))
    }
}

pub fn is_written(folder: &Path) -> bool {
    folder.join(DATA).exists()
}

/// Makes `folder` hold `payload`, from whatever state an interrupted call left.
pub fn write(folder: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    let link = folder.join(DATA);
    let current = match fs::read_link(&link) {
        Ok(current) if holds(&folder.join(&current), payload, group) => current,
        _ => {
            let dated = PathBuf::from(jiff::Timestamp::now().strftime("..%Y_%m_%d_%H_%M_%S.%N").to_string());
            fill(&folder.join(&dated), payload, group)?;
            let staged = folder.join("..data_tmp");
            files::absent_ok(fs::remove_file(&staged))?;
            symlink(&dated, &staged)?;
            fs::rename(&staged, &link)?;
            dated
        }
    };
    let mut missing: BTreeSet<_> = payload.keys().filter_map(|path| path.iter().next()).collect();
    for entry in fs::read_dir(folder)? {
        let (entry, kind) = entry.and_then(|entry| entry.file_type().map(|kind| (entry, kind)))?;
        let name = entry.file_name();
        if missing.remove(&*name) || name == DATA || name == current {
            continue;
        }
        // Other files and folders here are mount points, for volumes mounted inside this one.
        if kind.is_symlink() {
            fs::remove_file(entry.path())?;
        } else if name.as_encoded_bytes().starts_with(b"..") {
            fs::remove_dir_all(entry.path())?;
        }
    }
    missing.into_iter().try_for_each(|name| symlink(Path::new(DATA).join(name), folder.join(name)))
}

/// With an fsGroup, the group may read everything.
fn mode(file: &File, group: Option<u32>) -> u32 {
    file.mode & 0o777 | if group.is_some() { 0o440 } else { 0 }
}

fn holds(folder: &Path, payload: &Payload, group: Option<u32>) -> bool {
    let same = |(path, file): (&PathBuf, &File)| {
        let path = folder.join(path);
        fs::metadata(&path).is_ok_and(|found| found.mode() & 0o777 == mode(file, group))
            && fs::read(&path).is_ok_and(|content| content == file.content)
    };
    payload.iter().all(same) && count_files(folder).is_ok_and(|count| count == payload.len())
}

fn count_files(folder: &Path) -> io::Result<usize> {
    let count = |entry: fs::DirEntry| if entry.file_type()?.is_dir() { count_files(&entry.path()) } else { Ok(1) };
    fs::read_dir(folder)?.map(|entry| count(entry?)).sum()
}

fn fill(folder: &Path, payload: &Payload, group: Option<u32>) -> io::Result<()> {
    // The group comes from the volume's own folder, by its set-group-ID bit.
    let make = |folder: &Path| {
        fs::create_dir(folder)?;
        files::set_mode(folder, if group.is_some() { 0o2755 } else { 0o755 })
    };
    make(folder)?;
    let parents = payload.keys().flat_map(|path| path.ancestors().skip(1));
    let parents: BTreeSet<_> = parents.filter(|parent| !parent.as_os_str().is_empty()).collect();
    parents.into_iter().try_for_each(|parent| make(&folder.join(parent)))?;
    for (path, file) in payload {
        let path = folder.join(path);
        fs::write(&path, &file.content).map_err(files::at(&path))?;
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
        let file = |text: &str| File { content: text.into(), mode: 0o644, owner: None };
        files.iter().map(|(path, text)| (checked(path).unwrap(), file(text))).collect()
    }

    #[test]
    fn an_update_swaps_one_link_and_leaves_nothing_old() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path| folder.path().join(path);
        write(folder.path(), &payload(&[("old", "1"), ("deep/er/file", "2")]), None).unwrap();
        fs::create_dir(at("..2020_interrupted")).unwrap();
        fs::create_dir(at("mount-point")).unwrap();
        let next = payload(&[("./deep/new", "3")]);
        write(folder.path(), &next, None).unwrap();
        assert_eq!(fs::read_to_string(at("deep/new")).unwrap(), "3");
        let dated = fs::read_link(at(DATA)).unwrap();
        let names = BTreeSet::from_iter(files::names(folder.path()));
        assert_eq!(names, [dated.to_str().unwrap(), DATA, "deep", "mount-point"].map(String::from).into());

        write(folder.path(), &next, None).unwrap();
        assert_eq!(fs::read_link(at(DATA)).unwrap(), dated, "the same content was written again");
    }

    #[test]
    fn paths_stay_inside() {
        for path in ["", ".", "/etc/passwd", "a/../../b", "..data", "../x"] {
            assert!(checked(path).is_err(), "{path}");
        }
    }
}
