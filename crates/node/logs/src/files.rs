//! The files of one log: the live file, and the rotated files beside it, named as kubelet names
//! them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with};

const STAMP_LENGTH: usize = "20060102-150405".len();

/// A rotated file. Its name is `LOG.STAMP`, or `LOG.STAMP.gz` if kubelet compressed it, or
/// `LOG.STAMP.tmp` if kubelet began to.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RotatedFile {
    /// The time of the rotation, such as `20060102-150405`.
    pub stamp: String,
    /// Whether it is uncompressed.
    pub plain: bool,
    pub path: PathBuf,
}

pub(crate) fn directory(log: &Path) -> &Path {
    log.parent().unwrap_or(Path::new("."))
}

/// Turns "not found" into `None`.
pub(crate) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Lists the rotated files of a log, oldest first.
pub(crate) fn rotated(log: &Path) -> io::Result<Vec<RotatedFile>> {
    let prefix = format!("{}.", log.file_name().unwrap_or_default().to_string_lossy());
    let mut files = Vec::new();
    for entry in found(fs::read_dir(directory(log)))?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let Some(rest) = name.to_str().and_then(|name| name.strip_prefix(&prefix)) else {
            continue;
        };
        let stamp = rest.split('.').next().unwrap_or(rest);
        if stamp.len() >= STAMP_LENGTH
            && stamp
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'-')
        {
            files.push(RotatedFile {
                stamp: stamp.into(),
                plain: stamp == rest,
                path: entry.path(),
            });
        }
    }
    files.sort();
    Ok(files)
}

/// Opens the file that the runtime wrote to last. In the middle of a rotation, that is the newest
/// rotated file.
pub(crate) fn open_latest(log: &Path) -> io::Result<File> {
    if let Some(file) = found(File::open(log))? {
        return Ok(file);
    }
    match rotated(log)?.pop().filter(|newest| newest.plain) {
        Some(newest) => File::open(newest.path).or_else(|_| File::open(log)),
        None => File::open(log),
    }
}

/// Makes a timestamp that sorts after `newest`, even within one second or after the clock was set
/// back.
fn next_stamp(now: Timestamp, newest: Option<&str>) -> String {
    let stamp = now.strftime("%Y%m%d-%H%M%S").to_string();
    let Some(newest) = newest.filter(|newest| **newest >= *stamp) else {
        return stamp;
    };
    let (second, count) = newest.split_at(STAMP_LENGTH);
    let count = count.trim_start_matches('-').parse::<u32>().unwrap_or(0);
    format!("{second}-{:06}", count.saturating_add(1))
}

/// Gives the live file the name of a rotated file.
pub(crate) fn rename_live_file(log: &Path, now: Timestamp) -> io::Result<()> {
    let stamp = next_stamp(
        now,
        rotated(log)?.last().map(|newest| newest.stamp.as_str()),
    );
    fs::rename(log, log.with_added_extension(stamp))
}

/// Removes the oldest files, so that `max_files` are left with the live one. The newest rotated
/// file always stays.
pub(crate) fn remove_excess(log: &Path, max_files: usize) -> io::Result<()> {
    let older = rotated(log)?;
    let excess = older.len().saturating_sub(max_files.max(2) - 1);
    older[..excess]
        .iter()
        .try_for_each(|old| found(fs::remove_file(&old.path)).map(drop))
}

/// Undoes [`rename_live_file`], unless the runtime has created a new live file after all.
pub(crate) fn restore_live_file(log: &Path) -> io::Result<()> {
    let Some(newest) = rotated(log)?.pop().filter(|newest| newest.plain) else {
        return Ok(());
    };
    match renameat_with(CWD, &newest.path, CWD, log, RenameFlags::NOREPLACE) {
        Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Removes a log and its rotated files. Files that are gone already are no error.
pub fn remove(log: &Path) -> io::Result<()> {
    let mut paths = rotated(log)?
        .into_iter()
        .map(|file| file.path)
        .chain([log.to_owned()]);
    paths.try_for_each(|path| found(fs::remove_file(path)).map(drop))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(directory: &Path) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    #[test]
    fn stamps_always_grow() {
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        assert_eq!(next_stamp(now, None), "20260102-030405");
        assert_eq!(
            next_stamp(now, Some("20260102-030404-000007")),
            "20260102-030405"
        );
        assert_eq!(
            next_stamp(now, Some("20260102-030405")),
            "20260102-030405-000001"
        );
        assert_eq!(
            next_stamp(now, Some("20270101-000000-000009")),
            "20270101-000000-000010"
        );
    }

    #[test]
    fn kubelets_files_count_and_other_logs_stay() {
        let directory = tempfile::tempdir().unwrap();
        let old = [
            "1.log.20250101-000000.gz",
            "1.log.20250102-000000.tmp",
            "1.log.20250103-000000",
        ];
        for name in old.into_iter().chain(["1.log", "1.log.notes", "11.log"]) {
            fs::write(directory.path().join(name), name).unwrap();
        }
        let log = directory.path().join("1.log");
        rename_live_file(&log, "2026-01-02T03:04:05Z".parse().unwrap()).unwrap();
        remove_excess(&log, 3).unwrap();
        assert_eq!(
            names(directory.path()),
            [old[2], "1.log.20260102-030405", "1.log.notes", "11.log"]
        );
        assert_eq!(
            io::read_to_string(open_latest(&log).unwrap()).unwrap(),
            "1.log"
        );
        remove(&log).unwrap();
        assert_eq!(names(directory.path()), ["1.log.notes", "11.log"]);
    }
}
