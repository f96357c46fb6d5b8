//! Keeps one provider's responses for as long, and for the images, that they say. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use plimsoll_model::Uid;
use tokio::time::Instant;

use super::exec::{CacheKeyType, Response};
use crate::images::{ImageReference, credential::ObjectIdentity};

/// Whom a provider was asked for. A response is never used for anyone else.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Subject {
    /// `None` stands for the node.
    pub account: Option<ObjectIdentity>,
    /// The account's annotations that the provider gets.
    pub annotations: BTreeMap<String, String>,
    /// It is set if the credentials are only for the pod that the token is bound to.
    pub pod: Option<Uid>,
}

#[derive(Eq, Hash, PartialEq)]
struct Key(Subject, CacheKeyType, String);

impl Key {
    fn new(subject: &Subject, key_type: CacheKeyType, image: &ImageReference) -> Self {
        let scope = match key_type {
            CacheKeyType::Image => image.full_name(),
            CacheKeyType::Registry => image.registry.clone(),
            CacheKeyType::Global => String::new(),
        };
        Self(subject.clone(), key_type, scope)
    }
}

/// Responses, each with its expiry.
#[derive(Default)]
pub struct ResponseCache(HashMap<Key, (Arc<Response>, Instant)>);

impl ResponseCache {
    pub fn get(
        &mut self,
        subject: &Subject,
        image: &ImageReference,
        now: Instant,
    ) -> Option<Arc<Response>> {
        use CacheKeyType::{Global, Image, Registry};
        self.0.retain(|_, (_, expiry)| now < *expiry);
        let find = |key_type| self.0.get(&Key::new(subject, key_type, image));
        let (response, _) = [Image, Registry, Global].into_iter().find_map(find)?;
        Some(response.clone())
    }

    pub fn insert(
        &mut self,
        subject: &Subject,
        image: &ImageReference,
        response: &Arc<Response>,
        now: Instant,
    ) {
        if !response.cache_duration.is_zero() {
            let expiry = plimsoll_node_pod::after(now, response.cache_duration);
            let key = Key::new(subject, response.cache_key_type, image);
            self.0.insert(key, (response.clone(), expiry));
        }
    }
}
