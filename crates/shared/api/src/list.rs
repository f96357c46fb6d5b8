//! Lists a collection page by page, and sets aside the objects that can't be decoded.

#![deny(clippy::indexing_slicing)]

use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::client::JSON;
use crate::decode::decode_with;
use crate::url::with_query;
use crate::{Client, Error, escape};

/// A page's text is in memory all at once. Each page asks for as many objects as would make this
/// size, judging by the page before.
const TARGET_PAGE_BYTES: usize = 4 << 20;
const FIRST_LIMIT: usize = 50;
const MIN_LIMIT: usize = 4;
const MAX_LIMIT: usize = 500;
const MAX_REASON_CHARS: usize = 200;

/// A whole collection.
#[derive(Debug)]
pub struct ObjectList<T> {
    pub items: Vec<T>,
    pub unreadable: Vec<Unreadable>,
}

impl<T> Default for ObjectList<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            unreadable: Vec::new(),
        }
    }
}

/// An object that exists but can't be decoded. Callers must never treat it as absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The decoder's error.
    pub reason: String,
}

impl Client {
    /// Gets the whole collection at `path`, which may carry selectors.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<ObjectList<T>, Error> {
        let mut decode = |json: &[u8]| serde_json::from_slice(json);
        let (list, _version) = Pager::default().finish(self, path, &mut decode).await?;
        Ok(list)
    }
}

/// The part of an object's or a list's metadata that can always be decoded.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(rename = "continue")]
    continue_token: String,
}

impl Metadata {
    pub fn of(object: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        serde_json::from_slice(object).map(|Object { metadata }| metadata)
    }

    /// Logs that this object of the collection at `path` can't be decoded, and describes it.
    pub fn report_unreadable(self, path: &str, error: &serde_json::Error) -> Unreadable {
        let Self {
            namespace,
            name,
            uid,
            ..
        } = self;
        let collection = path.split('?').next().unwrap_or(path);
        let reason: String = error.to_string().chars().take(MAX_REASON_CHARS).collect();
        tracing::warn!(
            "can't read {name:?} of {collection} in the namespace {namespace:?}: {reason}"
        );
        Unreadable {
            namespace,
            name,
            uid,
            reason,
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// A list that is partly fetched.
pub(crate) struct Pager<T> {
    list: ObjectList<T>,
    continue_token: String,
    limit: usize,
}

impl<T> Default for Pager<T> {
    fn default() -> Self {
        Self {
            list: ObjectList::default(),
            continue_token: String::new(),
            limit: FIRST_LIMIT,
        }
    }
}

impl<T> Pager<T> {
    /// Fetches the remaining pages, and returns the collection with its resource version. After a
    /// failure or a cancellation, the next call goes on from the same page.
    pub async fn finish(
        &mut self,
        client: &Client,
        path: &str,
        decode: &mut impl FnMut(&[u8]) -> serde_json::Result<T>,
    ) -> Result<(ObjectList<T>, String), Error> {
        loop {
            // The query has no resourceVersion, because a cached answer might be older than what
            // the caller has already acted on.
            let query = format!(
                "limit={}&continue={}",
                self.limit,
                escape(&self.continue_token)
            );
            let url = with_query(path, &query);
            let bytes = client.call(Method::GET, &url, JSON, Vec::new()).await?;
            // A field of raw JSON may hold any bytes, and one object must not fail the whole page.
            let text = String::from_utf8_lossy(&bytes);
            let page: Page = serde_json::from_str(&text)?;
            let items = page.items.unwrap_or_default();
            self.limit = next_limit(items.len(), text.len());
            for item in items {
                let json = item.get().as_bytes();
                match decode_with(json, decode) {
                    Ok(object) => self.list.items.push(object),
                    Err(error) => {
                        let unreadable = Metadata::of(json)?.report_unreadable(path, &error);
                        self.list.unreadable.push(unreadable);
                    }
                }
            }
            self.continue_token = page.metadata.continue_token;
            if self.continue_token.is_empty() {
                return Ok((std::mem::take(self).list, page.metadata.resource_version));
            }
        }
    }
}

/// The `limit` for the page after one with this many objects and bytes.
fn next_limit(objects: usize, bytes: usize) -> usize {
    let average_bytes = bytes.checked_div(objects).unwrap_or_default();
    TARGET_PAGE_BYTES
        .checked_div(average_bytes)
        .unwrap_or(MAX_LIMIT)
        .clamp(MIN_LIMIT, MAX_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_objects_come_in_small_pages() {
        assert_eq!(
            [
                next_limit(50, 50 << 10),
                next_limit(50, 50 << 17),
                next_limit(50, 75 << 20)
            ],
            [500, 32, 4]
        );
        assert_eq!(next_limit(0, 100), 500);
    }
}
