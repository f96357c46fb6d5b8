//! Rotates a container's log when it has reached its size. Writes trigger the check, so a silent
//! container costs nothing.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use plimsoll_base::Backoff;
use plimsoll_base::task::{Task, blocking};
use plimsoll_cri::RuntimeClient;
use tokio::time::{Instant, sleep, timeout};

use crate::changes::ChangeWatch;
use crate::files;

/// After a write, the size is checked following a pause in this range. The upper end bounds both
/// the cost and how far a file can overshoot its size.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const RETRY_BACKOFF: Backoff =
    Backoff::without_jitter(Duration::from_millis(100), Duration::from_secs(10));
/// The first failures are usual: the container has just exited, or is yet to start.
const FAILURES_BEFORE_WARNING: u32 = 4;
const REOPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps each tracked log to `max_files` files, including the live one, of about `max_size` bytes.
#[derive(Clone)]
pub struct LogRotator {
    runtime: RuntimeClient,
    max_size: u64,
    max_files: usize,
}

impl LogRotator {
    pub fn new(runtime: RuntimeClient, max_size: u64, max_files: usize) -> Self {
        Self {
            runtime,
            max_size: max_size.max(1),
            max_files,
        }
    }

    /// Rotates a running container's log until the guard is dropped.
    pub fn track(&self, container_id: &str, log_path: &Path) -> Task {
        let runtime = self.runtime.clone();
        let container_id = container_id.to_owned();
        let reopen = move || {
            let runtime = runtime.clone();
            let container_id = container_id.clone();
            // The future is boxed, so that an idle container's task doesn't carry the call's large
            // state.
            Box::pin(async move {
                let call = runtime.reopen_container_log(&container_id);
                timeout(REOPEN_TIMEOUT, call)
                    .await?
                    .map_err(io::Error::other)
            })
        };
        Task::spawn(rotate_when_full(
            log_path.into(),
            self.max_size,
            self.max_files,
            reopen,
        ))
    }
}

/// The loop of one log. `reopen` has the runtime create a new live file.
async fn rotate_when_full<F>(log: PathBuf, max_size: u64, max_files: usize, reopen: impl Fn() -> F)
where
    F: Future<Output = io::Result<()>>,
{
    let mut pause = SHORTEST_PAUSE;
    let mut failures = 0u32;
    let mut last_size = 0;
    let mut last_check = Instant::now();
    loop {
        let change = ChangeWatch::on_file(&log);
        let size = fs::metadata(&log).ok().map(|file| file.len());
        if let Some(size) = size {
            pause = next_pause(
                pause,
                last_check.elapsed(),
                size.saturating_sub(last_size),
                max_size.saturating_sub(size),
            );
            last_size = size;
            last_check = Instant::now();
        }
        if size.is_some_and(|size| size < max_size) {
            failures = 0;
            change.wait().await;
            if last_check.elapsed() > LONGEST_PAUSE {
                // The rate of writing before a silence says nothing about the rate after it.
                pause = SHORTEST_PAUSE;
            }
            sleep(pause).await;
            continue;
        }
        match rotate(&log, max_files, reopen()).await {
            Ok(()) => last_size = 0,
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == FAILURES_BEFORE_WARNING {
                    tracing::warn!(
                        "can't rotate {}, and will keep trying: {error}",
                        log.display()
                    );
                }
                sleep(RETRY_BACKOFF.after_failures(failures)).await;
            }
        }
    }
}

/// Renames the live file and has the runtime reopen the log. The live file may be missing, if an
/// earlier agent was killed after the rename or someone deleted it. Then only the reopening is
/// left.
async fn rotate(
    log: &Path,
    max_files: usize,
    reopen: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let path = log.to_owned();
    let result = async {
        blocking(move || files::found(files::rename_live_file(&path, Timestamp::now()))).await?;
        reopen.await?;
        fs::metadata(log).map(drop)
    };
    if let Err(error) = result.await {
        files::restore_live_file(log)?;
        return Err(error);
    }
    // Old files are removed last, so that a container that has just exited loses none to a rotation
    // that fails.
    let path = log.to_owned();
    blocking(move || files::remove_excess(&path, max_files)).await
}

/// Returns half the time that the file needs to fill `room` at its last rate of growth, and at most
/// twice the last pause.
fn next_pause(last: Duration, elapsed: Duration, grown: u64, room: u64) -> Duration {
    let half = elapsed.as_nanos().saturating_mul(room.into()) / (2 * u128::from(grown.max(1)));
    Duration::from_nanos(half.try_into().unwrap_or(u64::MAX))
        .min(last * 2)
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn until(condition: impl Fn() -> bool) {
        let wait = async {
            while !condition() {
                sleep(SHORTEST_PAUSE).await;
            }
        };
        timeout(Duration::from_secs(20), wait).await.unwrap();
    }

    fn track(log: &Path) -> Task {
        let path = log.to_owned();
        let create = |path| async move { fs::write(path, "") };
        Task::spawn(rotate_when_full(log.into(), 10, 3, move || {
            create(path.clone())
        }))
    }

    #[test]
    fn the_pause_follows_the_pace() {
        let ms = Duration::from_millis;
        assert_eq!(next_pause(ms(100), ms(100), 1000, 10 << 20), LONGEST_PAUSE);
        assert_eq!(next_pause(ms(5), ms(5), 1000, 10 << 20), ms(10));
        assert_eq!(next_pause(ms(100), ms(100), 1000, 400), ms(20));
        assert_eq!(next_pause(ms(100), ms(100), 1000, 0), SHORTEST_PAUSE);
    }

    #[tokio::test]
    async fn growth_rotates_and_old_files_go() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        let _guard = track(&log);
        for round in 0..5 {
            until(|| fs::read(&log).is_ok_and(|text| text.is_empty())).await;
            fs::write(&log, format!("this is round {round}")).unwrap();
        }
        until(|| {
            fs::read(&log).is_ok_and(|text| text.is_empty())
                && files::rotated(&log).unwrap().len() == 2
        })
        .await;
        let kept: Vec<_> = files::rotated(&log)
            .unwrap()
            .iter()
            .map(|old| fs::read(&old.path).unwrap())
            .collect();
        assert_eq!(kept, [b"this is round 3", b"this is round 4"]);
    }

    #[tokio::test]
    async fn a_rotation_that_was_cut_short_is_finished() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        let aside = directory.path().join("0.log.20260102-030405");
        fs::write(&aside, "written before").unwrap();
        let _guard = track(&log);
        until(|| log.exists()).await;
        assert_eq!(fs::read(aside).unwrap(), b"written before");
    }

    #[tokio::test]
    async fn a_refused_reopening_puts_the_file_back_and_removes_none() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        fs::write(&log, "last words").unwrap();
        let older = directory.path().join("0.log.20260102-030405");
        fs::write(&older, "first words").unwrap();
        assert!(
            rotate(&log, 2, async { Err(io::Error::other("not running")) })
                .await
                .is_err()
        );
        assert_eq!(fs::read(log).unwrap(), b"last words");
        assert_eq!(fs::read(older).unwrap(), b"first words");
    }
}
