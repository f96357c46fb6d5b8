//! Keeps the files that a follower has yet to read open and in order, so that rotation can delete
//! them without the follower losing a line.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use plimsoll_base::lock;
use plimsoll_base::task::Task;

use crate::changes::ChangeWatch;
use crate::files::{self, RotatedFile, found};

/// A deleted file takes up disk while it is open, so a stalled follower may hold only this much.
const MAX_HELD_BYTES: u64 = 256 << 20;
const MAX_HELD_FILES: usize = 256;

/// The files of one log that come after the one that a follower is reading.
pub(crate) struct FileQueue {
    state: Arc<Mutex<State>>,
    _collector: Task,
}

struct State {
    log: PathBuf,
    /// The newest known file. Keeping it open prevents its inode number from being reused.
    newest: Arc<File>,
    /// Rotated files up to this timestamp are queued already, or are older than the follower.
    seen: String,
    unread: VecDeque<Arc<File>>,
    warned: bool,
}

impl FileQueue {
    /// Starts to follow a log. Also returns the file to read first.
    pub fn open(log: &Path) -> io::Result<(Self, Arc<File>)> {
        let (rotated, first) = between_rotations(log, || files::open_latest(log))?;
        let first = Arc::new(first);
        let seen = rotated
            .last()
            .map(|newest| newest.stamp.clone())
            .unwrap_or_default();
        let state = State {
            log: log.into(),
            newest: first.clone(),
            seen,
            unread: VecDeque::new(),
            warned: false,
        };
        let state = Arc::new(Mutex::new(state));
        // This needs a task of its own, because the follower isn't polled while its client is slow.
        let collector = Task::spawn(collect(state.clone(), files::directory(log).into()));
        Ok((
            Self {
                state,
                _collector: collector,
            },
            first,
        ))
    }

    pub fn has_next(&self) -> io::Result<bool> {
        let mut state = lock(&self.state);
        state.scan()?;
        Ok(!state.unread.is_empty())
    }

    pub fn next(&self) -> Option<Arc<File>> {
        lock(&self.state).unread.pop_front()
    }
}

/// Queues each new file as soon as it appears.
async fn collect(state: Arc<Mutex<State>>, directory: PathBuf) {
    loop {
        let change = ChangeWatch::on_directory(&directory);
        // The follower scans too, and reports an error that lasts.
        let _ = lock(&state).scan();
        change.wait().await;
    }
}

impl State {
    /// Queues the files that have appeared since the last scan.
    fn scan(&mut self) -> io::Result<()> {
        let known = identity(&self.newest.metadata()?);
        if found(fs::metadata(&self.log))?.is_some_and(|live| identity(&live) == known)
            || self.is_full()
        {
            return Ok(());
        }
        let (rotated, live) = between_rotations(&self.log, || found(File::open(&self.log)))?;
        let mut files = Vec::new();
        for file in rotated
            .iter()
            .filter(|file| file.plain && file.stamp > self.seen)
        {
            files.extend(found(File::open(&file.path))?);
        }
        for file in files.into_iter().chain(live) {
            if identity(&file.metadata()?) != known {
                self.newest = Arc::new(file);
                self.unread.push_back(self.newest.clone());
            }
        }
        if let Some(newest) = rotated.last() {
            self.seen.clone_from(&newest.stamp);
        }
        Ok(())
    }

    /// Whether the queue has reached its limits. The first time, it warns.
    fn is_full(&mut self) -> bool {
        let deleted = self
            .unread
            .iter()
            .filter_map(|file| file.metadata().ok())
            .filter(|file| file.nlink() == 0);
        let full = self.unread.len() >= MAX_HELD_FILES
            || deleted.map(|file| file.len()).sum::<u64>() >= MAX_HELD_BYTES;
        if full && !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(
                "a follower of {} is too far behind, and may miss rotated files",
                self.log.display()
            );
        }
        full
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Lists the rotated files and calls `open`, and repeats that until no rotation came in between.
fn between_rotations<T>(
    log: &Path,
    open: impl Fn() -> io::Result<T>,
) -> io::Result<(Vec<RotatedFile>, T)> {
    loop {
        let before = files::rotated(log)?;
        let opened = open();
        if files::rotated(log)? == before {
            return Ok((before, opened?));
        }
    }
}

/// Whether any process has the file open for writing, or `None` if the file system can't tell.
///
/// containerd still writes the last lines of the old file after it has begun the new one, so only
/// this check shows that a file is complete. The kernel grants a read lease only if there is no
/// writer.
pub(crate) fn has_writer(file: &File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    let control = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is open, and these commands take an integer and touch no memory.
        let failed = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } < 0;
        if failed {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    };
    // If a writer opens the file during our brief lease, the kernel sends us a signal. The default
    // one is fatal, and SIGURG is ignored.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK)
            .ok()
            .map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}
