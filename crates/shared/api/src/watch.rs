//! A list followed by a watch, both started again as often as it takes.

#![deny(clippy::indexing_slicing)]

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::BoxBody};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::Instant;

use crate::decode::decode_with;
use crate::list::{Metadata, Pager, with_query};
use crate::{Client, Error, Unreadable, escape};
use plimsoll_base::Backoff;

/// The server ends a watch after this long, so that none outlives its credentials by much.
const WATCH_SECONDS: u64 = 1800;
/// Failures shorter than this aren't logged: a node gets a passing 403 for the objects of a pod
/// that was just bound.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub enum WatchEvent<T> {
    /// The whole collection, but for [`Watch::unreadable`]. It replaces all that came before.
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

pub struct Watch<T, D = fn(&[u8]) -> serde_json::Result<T>> {
    source: Source,
    decode: D,
    pager: Pager<T>,
}

/// The part that doesn't depend on the objects' type.
struct Source {
    client: Client,
    /// The same, but for what it accepts.
    lister: Client,
    path: String,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    unreadable: Vec<Unreadable>,
    body: Option<BoxBody<Bytes, hyper::Error>>,
    opened: Instant,
    lines: Lines,
    backoff: Backoff,
    retry_at: Option<Instant>,
    complain_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T, D: FnMut(&[u8]) -> serde_json::Result<T>> Watch<T, D> {
    pub(crate) fn new(client: Client, path: &str, decode: D) -> Self {
        let source = Source {
            lister: client.clone(),
            client,
            path: path.into(),
            version: None,
            unreadable: Vec::new(),
            body: None,
            opened: Instant::now(),
            lines: Lines::default(),
            backoff: Backoff::default(),
            retry_at: None,
            complain_at: None,
        };
        Self {
            source,
            decode,
            pager: Pager::default(),
        }
    }

    /// Asks for lists, and for changes, in these media types.
    pub fn accept(&mut self, lists: &'static str, changes: &'static str) {
        let source = &mut self.source;
        (source.lister, source.client) = (
            source.client.with_accept(lists),
            source.client.with_accept(changes),
        );
    }

    /// The resource version that it has come to.
    pub fn version(&self) -> &str {
        self.source.version.as_deref().unwrap_or_default()
    }

    /// The objects that exist but can't be decoded as they are now. Lists leave them out, and their
    /// changes aren't told.
    pub fn unreadable(&self) -> &[Unreadable] {
        &self.source.unreadable
    }

    /// The next event, however long the server is away. No event is lost if this is cancelled.
    pub async fn next(&mut self) -> WatchEvent<T> {
        loop {
            if let Ok(event) = self.try_next().await {
                return event;
            }
        }
    }

    /// Like [`Self::next`], but returns each failure too. The next call tries again, after a pause.
    pub async fn try_next(&mut self) -> Result<WatchEvent<T>, Error> {
        if let Some(at) = self.source.retry_at {
            tokio::time::sleep_until(at).await;
            self.source.retry_at = None;
        }
        let result = self.advance().await;
        match &result {
            Ok(_) => self.source.succeeded(),
            Err(error) => {
                // 410: our version is too old. 504: it is too new, as after a restore from a
                // snapshot.
                if matches!(error, Error::Malformed(_)) || matches!(error.code(), Some(410 | 504)) {
                    (self.source.version, self.pager) = (None, Pager::default());
                }
                self.source.failed(error);
            }
        }
        result
    }

    async fn advance(&mut self) -> Result<WatchEvent<T>, Error> {
        let source = &mut self.source;
        if source.version.is_none() {
            let (listing, version) = self
                .pager
                .finish(&source.lister, &source.path, &mut self.decode)
                .await?;
            (source.version, source.unreadable) = (Some(version), listing.unreadable);
            return Ok(WatchEvent::Listed(listing.items));
        }
        loop {
            let bytes = source.line().await?;
            let text = String::from_utf8_lossy(&bytes);
            let line: Line = serde_json::from_str(&text)?;
            // Read as bytes, like every other answer, so that each type's decoder is compiled once.
            let object = line.object.get().as_bytes();
            if line.kind == "ERROR" {
                let code = serde_json::from_slice::<kube::core::Status>(object)?.code;
                return Err(Error::from_response(code, object));
            }
            let mut metadata = Metadata::of(object)?;
            source.version = Some(std::mem::take(&mut metadata.resource_version));
            if line.kind == "BOOKMARK" {
                source.succeeded();
                continue;
            }
            source.unreadable.retain(|known| known.uid != metadata.uid);
            match (line.kind, decode_with(object, &mut self.decode)) {
                ("DELETED", Ok(object)) => return Ok(WatchEvent::Deleted(object)),
                // A decoder that needs more than these fails the watch, and the next list shows the
                // deletion.
                ("DELETED", Err(_)) => {
                    return Ok(WatchEvent::Deleted((self.decode)(
                        &source.name_only(&metadata),
                    )?));
                }
                (_, Ok(object)) => return Ok(WatchEvent::Changed(object)),
                (_, Err(error)) => source
                    .unreadable
                    .push(metadata.unreadable(&source.path, &error)),
            }
        }
    }
}

impl Source {
    /// An object with nothing but what identifies it.
    fn name_only(
        &self,
        Metadata {
            namespace,
            name,
            uid,
            ..
        }: &Metadata,
    ) -> Vec<u8> {
        let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "resourceVersion": self.version});
        json!({"metadata": metadata}).to_string().into_bytes()
    }

    async fn line(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            if let Some(line) = self.lines.pop() {
                return Ok(line);
            }
            let Some(body) = &mut self.body else {
                let version = escape(self.version.as_deref().unwrap_or_default());
                let query = format!("watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_SECONDS}");
                let url = with_query(&self.path, &format!("{query}&resourceVersion={version}"));
                self.body = Some(self.client.stream(&url).await?.into_body());
                (self.opened, self.lines) = (Instant::now(), Lines::default());
                continue;
            };
            // A proxy may keep a connection alive whose server is gone, and then the watch never
            // ends.
            let overdue = self.opened + Duration::from_secs(WATCH_SECONDS + 30);
            match tokio::time::timeout_at(overdue, body.frame())
                .await
                .unwrap_or_default()
            {
                Some(Ok(frame)) => self.lines.push(frame.data_ref().map_or(&[], |data| data)),
                Some(Err(error)) => return Err(Error::unreachable(&error)),
                None if self.opened.elapsed() > QUIET => self.body = None,
                None => return Err(Error::Unreachable("the watch ended at once".into())),
            }
        }
    }

    fn succeeded(&mut self) {
        self.backoff.reset();
        self.complain_at = None;
    }

    fn failed(&mut self, error: &Error) {
        if self.body.take().is_some() && self.opened.elapsed() > QUIET {
            self.succeeded();
        }
        self.lines = Lines::default();
        let now = Instant::now();
        self.retry_at = Some(now + self.backoff.step());
        if now >= *self.complain_at.get_or_insert(now + QUIET) {
            match error {
                // The same words from every watch, so that the log folds them into one line.
                Error::Unreachable(_) => tracing::warn!("{error}"),
                _ => tracing::warn!("can't watch {}: {error}", self.path),
            }
            self.complain_at = Some(now + Duration::from_secs(300));
        }
    }
}

/// Splits a stream into lines, and holds no memory between them.
#[derive(Default)]
struct Lines {
    buffer: Vec<u8>,
    searched: usize,
}

impl Lines {
    fn push(&mut self, data: &[u8]) {
        self.buffer.extend_from_slice(data);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let Some(offset) = self
            .buffer
            .get(self.searched..)?
            .iter()
            .position(|byte| *byte == b'\n')
        else {
            self.searched = self.buffer.len();
            return None;
        };
        let rest = self
            .buffer
            .split_off(std::mem::take(&mut self.searched) + offset + 1);
        Some(std::mem::replace(&mut self.buffer, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_out_whole_however_the_stream_is_cut() {
        let text = b"one\n\nthree three\nunfinished";
        for size in 1..text.len() {
            let (mut lines, mut seen) = (Lines::default(), Vec::new());
            for chunk in text.chunks(size) {
                lines.push(chunk);
                seen.extend(std::iter::from_fn(|| lines.pop()));
            }
            assert_eq!(seen, [&b"one\n"[..], b"\n", b"three three\n"]);
        }
    }
}
