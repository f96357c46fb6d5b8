//! Reads a process's mount table, `/proc/PID/mountinfo`. proc_pid_mountinfo(5) gives the format.
//!
//! The table is read as bytes, since any container can mount a path that isn't UTF-8.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// One line of the mount table.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Mount {
    /// The folder of the file system that is mounted. It is `/` unless this is a bind mount.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    /// Whether mounts below this one propagate to its peers.
    pub is_shared: bool,
    /// Such as `tmpfs`, `overlay` or `cgroup2`.
    pub fs_type: String,
    /// The file system's options, still escaped and joined by commas.
    super_options: Vec<u8>,
}

/// This process's mounts, in the order in which they were made.
pub fn read() -> io::Result<Vec<Mount>> {
    Ok(parse(&fs::read("/proc/self/mountinfo")?))
}

/// The first mount that `is_wanted` accepts in the table of the process `pid`. The rest of the
/// table is not read.
pub fn find(pid: u32, mut is_wanted: impl FnMut(&Mount) -> bool) -> io::Result<Option<Mount>> {
    let table = BufReader::new(File::open(format!("/proc/{pid}/mountinfo"))?);
    for line in table.split(b'\n') {
        if let Some(mount) = Mount::parse(&line?).filter(&mut is_wanted) {
            return Ok(Some(mount));
        }
    }
    Ok(None)
}

/// The mounts in the text of a table.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    table
        .split(|&byte| byte == b'\n')
        .filter_map(Mount::parse)
        .collect()
}

impl Mount {
    /// Whether the file system has an option that is exactly `name`, such as `cpu` or
    /// `name=systemd` on a cgroup v1 hierarchy.
    pub fn has_super_option(&self, name: &str) -> bool {
        self.super_options().any(|option| option == name.as_bytes())
    }

    /// The value of the file system's option `name=value`, such as an overlay's `upperdir`.
    pub fn super_option(&self, name: &str) -> Option<OsString> {
        self.super_options()
            .find_map(|option| option.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            .map(unescape)
    }

    fn super_options(&self) -> impl Iterator<Item = &[u8]> {
        self.super_options.split(|&byte| byte == b',')
    }

    /// A line that has a mount point always counts, even if its later fields are missing: callers
    /// rely on the table to avoid deleting files across a mount.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let root = unescape(fields.nth(3)?).into();
        let mount_point = unescape(fields.next()?).into();
        let mut is_shared = false;
        for tag in fields.by_ref().take_while(|field| *field != b"-") {
            is_shared |= tag.starts_with(b"shared:");
        }
        let fs_type = String::from_utf8_lossy(fields.next().unwrap_or_default()).into_owned();
        let _source = fields.next();
        let super_options = fields.next().unwrap_or_default().to_vec();
        Some(Self {
            root,
            mount_point,
            is_shared,
            fs_type,
            super_options,
        })
    }
}

/// The kernel writes spaces, tabs, line ends and backslashes as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push(((high & 7) << 6) | ((middle & 7) << 3) | (low & 7));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_backslashes_and_any_byte() {
        let mounts = parse(
            b"1 0 0:1 / /a\\040b/c\\134040 rw - tmpfs x rw\n\
              2 1 0:1 /sub\\011 /caf\xe9 rw master:1 shared:2 - tmpfs shared:x rw\n",
        );
        assert_eq!(mounts.len(), 2);
        assert_eq!(mounts[0].mount_point, Path::new("/a b/c\\040"));
        assert!(!mounts[0].is_shared);
        assert_eq!(mounts[1].root, Path::new("/sub\t"));
        assert_eq!(mounts[1].mount_point.as_os_str().as_bytes(), b"/caf\xe9");
        assert!(mounts[1].is_shared);
    }

    #[test]
    fn options_are_found_by_their_whole_name() {
        let mounts = parse(
            b"1 0 0:1 / / rw - overlay  rw,upperdirs=/no,upperdir=/a\\040b\\054c\n\
              2 1 0:2 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpuacct,name=systemd\n",
        );
        assert_eq!(mounts[0].fs_type, "overlay");
        assert_eq!(mounts[0].super_option("upperdir").unwrap(), "/a b,c");
        assert!(mounts[1].has_super_option("name=systemd"));
        assert!(!mounts[1].has_super_option("cpu"));
    }

    #[test]
    fn reads_the_kernels_table() {
        let is_proc = |mount: &Mount| mount.mount_point == Path::new("/proc");
        let found = find(std::process::id(), is_proc).unwrap().unwrap();
        assert_eq!(found.fs_type, "proc");
        assert!(read().unwrap().contains(&found));
    }
}
