//! The controllers that let a node join and keep its certificates.

#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod bootstrap;
pub mod cleaner;
pub mod requests;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::engine::{Json, Value};

/// The bytes in a field, which need not be text. An absent field has none.
fn decoded(field: &Value) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(field.text())
        .map_err(|error| format!("it is not base64: {error}"))
}
