//! Keeps a follower's unread files open and in order, so that rotation can delete them without it
//! losing a line.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Guard;
use crate::changes::Change;
use crate::files::{self, Rotated, found};

/// A deleted file takes up disk while it is open, so a stalled follower may hold only this much.
const MAX_HELD_BYTES: u64 = 256 << 20;
const MAX_HELD_FILES: usize = 256;

pub(crate) struct Chain {
    state: Arc<Mutex<State>>,
    _collector: Guard,
}

struct State {
    log: PathBuf,
    /// The newest file that we know. Holding it keeps its inode number from being used again.
    newest: Arc<File>,
    /// Rotated files up to this stamp are known, or older than the follower.
    seen: String,
    unread: VecDeque<Arc<File>>,
    warned: bool,
}

impl Chain {
    /// Returns the file to start with, too.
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
        // A task of its own, because the follower isn't polled while its client is slow.
        let collector = Guard::spawn(collect(state.clone(), files::directory(log).into()));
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

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn collect(state: Arc<Mutex<State>>, directory: PathBuf) {
    loop {
        let change = Change::to_directory(&directory);
        // The follower scans too, and reports an error that lasts.
        let _ = lock(&state).scan();
        change.wait().await;
    }
}

impl State {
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

/// The rotated files, and what `open` gave while those were the rotated files.
fn between_rotations<T>(
    log: &Path,
    open: impl Fn() -> io::Result<T>,
) -> io::Result<(Vec<Rotated>, T)> {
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
/// this says that a file is complete. The kernel grants a read lease just when there is no writer.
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
    // A writer that comes during our instant of lease sends us a signal, and the default one is
    // fatal.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK)
            .ok()
            .map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}
