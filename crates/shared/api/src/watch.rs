//! Lists a collection and then watches it, as client-go's reflector does, and starts again after
//! any failure.

#![deny(clippy::indexing_slicing)]

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use plimsoll_base::Backoff;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::decode::decode_with;
use crate::list::{Metadata, Pager};
use crate::url::with_query;
use crate::{Client, Error, Unreadable, escape};

/// The server ends each watch request after this long, so that none outlives its credentials by
/// much.
const TIMEOUT_SECONDS: u64 = 1800;
/// We end a request ourselves after this long. A proxy may keep a connection open although its
/// server is gone.
const OVERDUE: Duration = Duration::from_secs(TIMEOUT_SECONDS + 30);
/// A request that lasted this long counts as a success, however it ended.
const MIN_HEALTHY_DURATION: Duration = Duration::from_secs(3);
/// Failures are logged only once they have lasted this long, because a node briefly gets 403 for
/// the objects of a pod that was just bound.
const FIRST_WARNING_DELAY: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(300);

/// A change to a watched collection.
#[derive(Debug, PartialEq)]
pub enum WatchEvent<T> {
    /// The whole collection, except for [`Watch::unreadable`]. It replaces all earlier events.
    Listed(Vec<T>),
    /// An object was added or modified.
    Changed(T),
    Deleted(T),
}

/// The events of one collection. It makes requests only while [`Self::next`] is awaited.
pub struct Watch<T, D = fn(&[u8]) -> serde_json::Result<T>> {
    stream: WatchStream,
    decode: D,
    pager: Pager<T>,
}

impl Client {
    /// Lists and then watches the collection at `path`, which may carry selectors.
    pub fn watch<T: DeserializeOwned>(&self, path: &str) -> Watch<T> {
        self.watch_with(path, |json| serde_json::from_slice(json))
    }

    /// Like [`Self::watch`], with a decoder that gets each object's JSON.
    pub fn watch_with<T, D: FnMut(&[u8]) -> serde_json::Result<T>>(
        &self,
        path: &str,
        decode: D,
    ) -> Watch<T, D> {
        Watch {
            stream: WatchStream::new(self, path),
            decode,
            pager: Pager::default(),
        }
    }
}

/// One line of a watch's body.
#[derive(Deserialize)]
struct RawEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T, D: FnMut(&[u8]) -> serde_json::Result<T>> Watch<T, D> {
    /// Sets the media types in which to ask for lists and for changes.
    pub fn accept(&mut self, lists: &'static str, changes: &'static str) {
        let stream = &mut self.stream;
        stream.list_client = stream.list_client.with_accept(lists);
        stream.watch_client = stream.watch_client.with_accept(changes);
    }

    /// The last resource version that the watch has seen, or an empty string.
    pub fn version(&self) -> &str {
        self.stream.version.as_deref().unwrap_or_default()
    }

    /// The objects that exist but whose current version can't be decoded. Lists leave them out, and
    /// their changes give no event.
    pub fn unreadable(&self) -> &[Unreadable] {
        &self.stream.unreadable
    }

    /// Waits for the next event, however long the server is away. It is cancel safe.
    pub async fn next(&mut self) -> WatchEvent<T> {
        loop {
            if let Ok(event) = self.try_next().await {
                return event;
            }
        }
    }

    /// Like [`Self::next`], but also returns each failure. The next call tries again after a delay.
    pub async fn try_next(&mut self) -> Result<WatchEvent<T>, Error> {
        if let Some(at) = self.stream.retry_at {
            tokio::time::sleep_until(at).await;
            self.stream.retry_at = None;
        }
        let result = match self.stream.version {
            None => self.list().await,
            Some(_) => self.next_change().await,
        };
        match &result {
            Ok(_) => self.stream.succeeded(),
            Err(error) => {
                if needs_relist(error) {
                    self.stream.version = None;
                    self.pager = Pager::default();
                }
                self.stream.failed(error);
            }
        }
        result
    }

    async fn list(&mut self) -> Result<WatchEvent<T>, Error> {
        let stream = &mut self.stream;
        let (list, version) = self
            .pager
            .finish(&stream.list_client, &stream.path, &mut self.decode)
            .await?;
        stream.version = Some(version);
        stream.unreadable = list.unreadable;
        Ok(WatchEvent::Listed(list.items))
    }

    async fn next_change(&mut self) -> Result<WatchEvent<T>, Error> {
        let stream = &mut self.stream;
        loop {
            let line = stream.next_line().await?;
            let text = String::from_utf8_lossy(&line);
            let event: RawEvent = serde_json::from_str(&text)?;
            // It is decoded from bytes, like every other answer, so that the binary holds only one
            // decoder for each type.
            let json = event.object.get().as_bytes();
            if event.kind == "ERROR" {
                let code = serde_json::from_slice::<kube::core::Status>(json)?.code;
                return Err(Error::from_response(code, json));
            }
            let mut metadata = Metadata::of(json)?;
            stream.version = Some(std::mem::take(&mut metadata.resource_version));
            if event.kind == "BOOKMARK" {
                stream.succeeded();
                continue;
            }
            stream.unreadable.retain(|known| known.uid != metadata.uid);
            match (event.kind, decode_with(json, &mut self.decode)) {
                ("DELETED", Ok(object)) => return Ok(WatchEvent::Deleted(object)),
                // If the decoder needs more than the metadata, the watch fails, and the list that
                // follows shows the deletion.
                ("DELETED", Err(_)) => {
                    let object = (self.decode)(&stream.metadata_only(&metadata))?;
                    return Ok(WatchEvent::Deleted(object));
                }
                (_, Ok(object)) => return Ok(WatchEvent::Changed(object)),
                (_, Err(error)) => {
                    let unreadable = metadata.report_unreadable(&stream.path, &error);
                    stream.unreadable.push(unreadable);
                }
            }
        }
    }
}

/// Whether the watch can't resume from its resource version. 410 means that the version is too old.
/// 504 means that it is too new, as after a restore from a snapshot.
fn needs_relist(error: &Error) -> bool {
    matches!(error, Error::Malformed(_)) || matches!(error.code(), Some(410 | 504))
}

/// The part of a watch that doesn't depend on the objects' type, and so is compiled only once.
struct WatchStream {
    list_client: Client,
    watch_client: Client,
    path: String,
    /// The resource version from which to resume. `None` means that a list is needed.
    version: Option<String>,
    unreadable: Vec<Unreadable>,
    /// The body of the open watch request, and when that was made.
    body: Option<BoxBody<Bytes, hyper::Error>>,
    opened: Instant,
    lines: Lines,
    backoff: Backoff,
    retry_at: Option<Instant>,
    /// While the watch is failing, the time from which a failure is logged.
    warn_at: Option<Instant>,
}

impl WatchStream {
    fn new(client: &Client, path: &str) -> Self {
        Self {
            list_client: client.clone(),
            watch_client: client.clone(),
            path: path.into(),
            version: None,
            unreadable: Vec::new(),
            body: None,
            opened: Instant::now(),
            lines: Lines::default(),
            backoff: Backoff::default(),
            retry_at: None,
            warn_at: None,
        }
    }

    /// The JSON of an object that has nothing but what identifies it.
    fn metadata_only(&self, metadata: &Metadata) -> Vec<u8> {
        let object = json!({"metadata": {
            "namespace": metadata.namespace,
            "name": metadata.name,
            "uid": metadata.uid,
            "resourceVersion": self.version,
        }});
        object.to_string().into_bytes()
    }

    /// Reads the next line, and makes a new watch request whenever one ends.
    async fn next_line(&mut self) -> Result<Vec<u8>, Error> {
        loop {
            if let Some(line) = self.lines.pop() {
                return Ok(line);
            }
            let Some(body) = &mut self.body else {
                self.open().await?;
                continue;
            };
            let frame = tokio::time::timeout_at(self.opened + OVERDUE, body.frame()).await;
            match frame.unwrap_or(None) {
                Some(Ok(frame)) => self.lines.push(frame.data_ref().map_or(&[], |data| data)),
                Some(Err(error)) => return Err(Error::unreachable(&error)),
                None if self.opened.elapsed() > MIN_HEALTHY_DURATION => self.body = None,
                None => return Err(Error::Unreachable("the watch ended at once".into())),
            }
        }
    }

    async fn open(&mut self) -> Result<(), Error> {
        let query = format!(
            "watch=1&allowWatchBookmarks=1&timeoutSeconds={TIMEOUT_SECONDS}&resourceVersion={}",
            escape(self.version.as_deref().unwrap_or_default())
        );
        let url = with_query(&self.path, &query);
        self.body = Some(self.watch_client.stream(&url).await?.into_body());
        self.opened = Instant::now();
        self.lines = Lines::default();
        Ok(())
    }

    fn succeeded(&mut self) {
        self.backoff.reset();
        self.warn_at = None;
    }

    /// Closes the request, and sets the time of the next try.
    fn failed(&mut self, error: &Error) {
        let was_open = self.body.take().is_some();
        if was_open && self.opened.elapsed() > MIN_HEALTHY_DURATION {
            self.succeeded();
        }
        self.lines = Lines::default();
        let now = Instant::now();
        self.retry_at = Some(now + self.backoff.step());
        if now >= *self.warn_at.get_or_insert(now + FIRST_WARNING_DELAY) {
            match error {
                // Every watch logs the same words, so that the log folds them into one line.
                Error::Unreachable(_) => tracing::warn!("{error}"),
                _ => tracing::warn!("can't watch {}: {error}", self.path),
            }
            self.warn_at = Some(now + WARNING_INTERVAL);
        }
    }
}

/// Splits a stream of bytes into lines. It holds no memory between lines.
#[derive(Default)]
struct Lines {
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
}

impl Lines {
    fn push(&mut self, data: &[u8]) {
        self.buffer.extend_from_slice(data);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let unsearched = self.buffer.get(self.searched..)?;
        let Some(offset) = unsearched.iter().position(|byte| *byte == b'\n') else {
            self.searched = self.buffer.len();
            return None;
        };
        let rest = self.buffer.split_off(self.searched + offset + 1);
        self.searched = 0;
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
            let mut lines = Lines::default();
            let mut seen = Vec::new();
            for chunk in text.chunks(size) {
                lines.push(chunk);
                seen.extend(std::iter::from_fn(|| lines.pop()));
            }
            assert_eq!(seen, [&b"one\n"[..], b"\n", b"three three\n"]);
        }
    }
}
