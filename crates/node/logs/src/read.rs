//! Reads a log as `kubectl logs` asks for it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Fuse, FusedFuture};
use futures::{FutureExt, Stream};
use jiff::Timestamp;
use plimsoll_base::task::blocking;
use tokio::time::Instant;

use crate::changes::ChangeWatch;
use crate::decode::Decoder;
use crate::follow::{FileQueue, has_writer};
use crate::{files, tail};

const BLOCK_SIZE: usize = 64 << 10;
/// How long a follower waits for the runtime to close a file that was rotated, or whose container
/// has exited, if nothing more is written to it.
const WRITER_TIMEOUT: Duration = Duration::from_secs(2);
/// The same wait, on a file system that can't tell whether a file is open for writing.
const UNKNOWN_WRITER_TIMEOUT: Duration = Duration::from_millis(100);

/// Which part of a log to read, and how to show it. The fields are those of `PodLogOptions`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogOptions {
    pub follow: bool,
    pub tail_lines: Option<u64>,
    pub since: Option<Timestamp>,
    pub timestamps: bool,
    pub limit_bytes: Option<u64>,
}

/// Streams what the container wrote. With `follow`, the stream ends once `exited` has resolved and
/// everything has been read.
pub async fn read(
    log: &Path,
    options: LogOptions,
    exited: BoxFuture<'static, ()>,
) -> io::Result<impl Stream<Item = io::Result<Vec<u8>>> + Send + use<>> {
    let (queue, file) = match options.follow {
        true => FileQueue::open(log).map(|(queue, file)| (Some(queue), file))?,
        false => (None, Arc::new(files::open_latest(log)?)),
    };
    let size = file.metadata()?.len();
    let offset = match options.tail_lines {
        Some(lines) => {
            let file = file.clone();
            blocking(move || tail::start_of_last(&file, lines, size)).await?
        }
        None => 0,
    };
    let decoder = Decoder::new(options.since, options.timestamps);
    let bytes_left = options
        .limit_bytes
        .map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX));
    let end = if options.follow { u64::MAX } else { size };
    let reader = LogStream {
        log: log.into(),
        file,
        offset,
        end,
        decoder,
        bytes_left,
        queue,
        exited: exited.fuse(),
    };
    Ok(futures::stream::try_unfold(reader, |mut reader| async {
        Ok(reader.next().await?.map(|text| (text, reader)))
    }))
}

/// Returns once the log is no longer empty.
pub async fn wait_for_first_output(log: &Path) {
    let written = ChangeWatch::on_file(log);
    if log.metadata().is_ok_and(|file| file.len() == 0) {
        written.wait().await;
    }
}

/// The state of one stream from [`read`].
struct LogStream {
    log: PathBuf,
    file: Arc<File>,
    offset: u64,
    /// Where reading stops. Without `follow` it is the size at the time of the request, or else a
    /// tail could have too many lines.
    end: u64,
    decoder: Decoder,
    /// What is left of `limit_bytes`.
    bytes_left: usize,
    /// Set when following.
    queue: Option<FileQueue>,
    exited: Fuse<BoxFuture<'static, ()>>,
}

impl LogStream {
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while self.bytes_left > 0 {
            let length = self.unread()?.min(BLOCK_SIZE as u64) as usize;
            if length == 0 {
                match self.wait_for_more().await? {
                    true => continue,
                    false => break,
                }
            }
            let file = self.file.clone();
            let offset = self.offset;
            let mut block = vec![0; length];
            let (block, length) =
                blocking(move || file.read_at(&mut block, offset).map(|read| (block, read)))
                    .await?;
            self.offset += length as u64;
            let mut text = Vec::with_capacity(length);
            self.decoder.feed(&block[..length], &mut text);
            text.truncate(self.bytes_left);
            self.bytes_left -= text.len();
            if !text.is_empty() {
                return Ok(Some(text));
            }
        }
        if self.decoder.malformed > 0 {
            tracing::warn!(
                "left out {} lines of {} that aren't CRI records",
                self.decoder.malformed,
                self.log.display()
            );
        }
        Ok(None)
    }

    /// How many bytes of the current file are still to be read.
    fn unread(&mut self) -> io::Result<u64> {
        let size = self.file.metadata()?.len().min(self.end);
        if size < self.offset {
            // Someone truncated it, as logrotate's copytruncate does.
            self.offset = 0;
            self.decoder.start_file();
        }
        Ok(size - self.offset)
    }

    /// At the end of a file, waits until it grows or a newer file follows it. Returns false once
    /// the log has ended.
    async fn wait_for_more(&mut self) -> io::Result<bool> {
        let Some(queue) = &self.queue else {
            return Ok(false);
        };
        let written = ChangeWatch::on_open_file(&self.file);
        let created = ChangeWatch::on_directory(files::directory(&self.log));
        if !queue.has_next()? && !self.exited.is_terminated() {
            if self.unread()? == 0 {
                tokio::select! {
                    () = written.wait() => {}
                    () = created.wait() => {}
                    () = &mut self.exited => {}
                }
            }
            return Ok(true);
        }
        if !self.is_drained().await? {
            return Ok(true);
        }
        let Some(next) = self.queue.as_ref().and_then(FileQueue::next) else {
            return Ok(false);
        };
        self.file = next;
        self.offset = 0;
        self.decoder.start_file();
        Ok(true)
    }

    /// Waits for the runtime to close the current file. Returns false if it wrote more meanwhile.
    async fn is_drained(&mut self) -> io::Result<bool> {
        let start = Instant::now();
        loop {
            let timeout = match has_writer(&self.file) {
                Some(false) => Duration::ZERO,
                Some(true) => WRITER_TIMEOUT,
                None => UNKNOWN_WRITER_TIMEOUT,
            };
            let drained = self.unread()? == 0;
            if !drained || start.elapsed() >= timeout {
                return Ok(drained);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::pin::pin;

    use futures::{StreamExt, TryStreamExt};

    use super::*;

    fn write(mut file: &File, text: impl std::fmt::Display) {
        file.write_all(format!("2026-01-02T03:04:05Z stdout F {text}\n").as_bytes())
            .unwrap();
    }

    async fn all(stream: impl Stream<Item = io::Result<Vec<u8>>>) -> String {
        String::from_utf8(stream.try_concat().await.unwrap()).unwrap()
    }

    fn follow() -> LogOptions {
        LogOptions {
            follow: true,
            ..LogOptions::default()
        }
    }

    #[tokio::test]
    async fn a_byte_limit_ends_even_a_follower() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for text in ["one", "two", "three"] {
            write(log.as_file(), text);
        }
        let options = LogOptions {
            tail_lines: Some(2),
            limit_bytes: Some(6),
            ..follow()
        };
        assert_eq!(
            all(read(log.path(), options, std::future::pending().boxed())
                .await
                .unwrap())
            .await,
            "two\nth"
        );
    }

    #[tokio::test]
    async fn a_tail_leaves_out_what_is_written_while_it_is_read() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for text in ["one", "two"] {
            write(log.as_file(), text);
        }
        let options = LogOptions {
            tail_lines: Some(1),
            ..LogOptions::default()
        };
        let stream = read(log.path(), options, std::future::pending().boxed())
            .await
            .unwrap();
        write(log.as_file(), "three");
        assert_eq!(all(stream).await, "two\n");
    }

    #[tokio::test]
    async fn lines_that_reach_the_old_file_late_keep_their_place() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        let old = File::create(&log).unwrap();
        let mut stream = pin!(read(&log, follow(), async {}.boxed()).await.unwrap());
        files::rename_live_file(&log, Timestamp::now()).unwrap();
        files::remove_excess(&log, 2).unwrap();
        write(&File::create(&log).unwrap(), "second");
        assert!(
            tokio::time::timeout(Duration::from_millis(30), stream.next())
                .await
                .is_err()
        );
        write(&old, "first");
        drop(old);
        assert_eq!(all(stream).await, "first\nsecond\n");
    }

    #[tokio::test]
    async fn a_stalled_follower_gets_files_that_rotation_has_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("0.log");
        write(&File::create(&log).unwrap(), 0);
        let stream = read(&log, follow(), async {}.boxed()).await.unwrap();
        for number in 1..20 {
            files::rename_live_file(&log, Timestamp::now()).unwrap();
            files::remove_excess(&log, 3).unwrap();
            write(&File::create(&log).unwrap(), number);
            // The agent yields here too, while it waits for the runtime to reopen the log.
            for _ in 0..5 {
                tokio::task::yield_now().await;
            }
        }
        assert_eq!(
            all(stream).await,
            (0..20)
                .map(|number| format!("{number}\n"))
                .collect::<String>()
        );
    }

    #[tokio::test]
    async fn a_follower_wakes_for_a_write_and_for_the_exit() {
        let log = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let (exit, exited) = tokio::sync::oneshot::channel::<()>();
        let mut stream = pin!(
            read(&log, follow(), exited.map(drop).boxed())
                .await
                .unwrap()
        );
        assert!(stream.next().now_or_never().is_none());
        write(&File::create(&log).unwrap(), "late");
        assert_eq!(stream.next().await.unwrap().unwrap(), b"late\n");
        assert!(stream.next().now_or_never().is_none());
        drop(exit);
        assert_eq!(all(stream).await, "");
    }
}
