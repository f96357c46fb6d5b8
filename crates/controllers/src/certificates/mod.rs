//! The controllers that let a node join and keep its certificates.

pub mod bootstrap;
pub mod requests;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::engine::{Json, Value};

fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(field.text()).unwrap_or_default()).unwrap_or_default()
}
