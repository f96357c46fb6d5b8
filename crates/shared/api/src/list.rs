//! Lists a collection page by page, and sets aside the objects that can't be read.

#![deny(clippy::indexing_slicing)]

use http::Method;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::decode::decode_with;
use crate::{Client, Error, escape};

/// A page's text is in memory all at once, so the number of objects in it follows from their size
/// so far.
const PAGE_BYTES: usize = 4 << 20;
const FIRST_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;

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

/// An object that exists but can't be decoded. Nothing may be done on the grounds that it is
/// absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub reason: String,
}

/// What can be read of any object or list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

impl Metadata {
    pub(crate) fn of(object: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        serde_json::from_slice(object).map(|Object { metadata }| metadata)
    }

    /// Logs that this object, of the collection at `path`, can't be read.
    pub(crate) fn unreadable(self, path: &str, error: &serde_json::Error) -> Unreadable {
        let Self {
            namespace,
            name,
            uid,
            ..
        } = self;
        let collection = path.split('?').next().unwrap_or(path);
        let reason: String = error.to_string().chars().take(200).collect();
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

/// A list that is under way.
pub(crate) struct Pager<T> {
    so_far: ObjectList<T>,
    next_page: String,
    limit: usize,
}

impl<T> Default for Pager<T> {
    fn default() -> Self {
        Self {
            so_far: ObjectList::default(),
            next_page: String::new(),
            limit: FIRST_PAGE,
        }
    }
}

impl<T> Pager<T> {
    /// The collection and its resource version. After a failure or a cancellation, the next call
    /// goes on from the same page.
    pub(crate) async fn finish(
        &mut self,
        client: &Client,
        path: &str,
        decode: &mut impl FnMut(&[u8]) -> serde_json::Result<T>,
    ) -> Result<(ObjectList<T>, String), Error> {
        loop {
            // No resourceVersion: a cached answer might be older than what the caller has acted on.
            let url = with_query(
                path,
                &format!("limit={}&continue={}", self.limit, escape(&self.next_page)),
            );
            let bytes = client
                .call(Method::GET, &url, "application/json", Vec::new())
                .await?;
            // Fields that the server stores as raw JSON may hold any bytes, and one of them must
            // not fail the page.
            let text = String::from_utf8_lossy(&bytes);
            let page: Page = serde_json::from_str(&text)?;
            let items = page.items.unwrap_or_default();
            self.limit = next_limit(items.len(), text.len());
            for item in items.iter().map(|item| item.get().as_bytes()) {
                match decode_with(item, decode) {
                    Ok(object) => self.so_far.items.push(object),
                    Err(error) => self
                        .so_far
                        .unreadable
                        .push(Metadata::of(item)?.unreadable(path, &error)),
                }
            }
            self.next_page = page.metadata.next_page;
            if self.next_page.is_empty() {
                return Ok((std::mem::take(self).so_far, page.metadata.resource_version));
            }
        }
    }
}

fn next_limit(objects: usize, bytes: usize) -> usize {
    let average = bytes.checked_div(objects).unwrap_or_default();
    PAGE_BYTES
        .checked_div(average)
        .unwrap_or(LARGEST_PAGE)
        .clamp(4, LARGEST_PAGE)
}

/// Adds to the query that `path` may already have.
pub(crate) fn with_query(path: &str, query: &str) -> String {
    format!(
        "{path}{}{query}",
        if path.contains('?') { '&' } else { '?' }
    )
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
