//! The view of a Secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{ObjectMeta, StringMap, kind, view};

kind!(Secret: core::v1::Secret);

view! {
    pub struct Secret {
        pub metadata: ObjectMeta,
        /// The values are in base64.
        data: StringMap,
    }
}

impl Secret {
    /// The bytes under a key, which need not be text. An absent key has none.
    pub fn value(&self, key: &str) -> Vec<u8> {
        let encoded = self.data.get(key).map_or("", String::as_str);
        // The API server encodes the values itself, so they are always valid.
        BASE64_STANDARD.decode(encoded).unwrap_or_default()
    }

    pub fn set_value(&mut self, key: &str, value: &str) {
        self.data.insert(key.into(), BASE64_STANDARD.encode(value));
    }
}
