//! Objects for unit tests, decoded as the cache decodes them.

use std::rc::Rc;

use serde_json::Value;

use super::object::Decoder;
use super::{Object, Resource};

impl Object {
    pub fn fixture(resource: &Resource, whole: &Value) -> Rc<Self> {
        Rc::new(Decoder::default().decode(&Rc::new(resource.clone()), whole.to_string().as_bytes()).unwrap())
    }
}
