//! A cached object with a typed view of it, and an edit of that view.

use std::ops::Deref;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::object::{Content, Object};
use crate::error::{Error, Result};
use crate::json;
use crate::views::Kind;

/// An object and its view `V`, to which it dereferences. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed<V> {
    pub object: Rc<Object>,
    view: Rc<V>,
}

impl<V: Kind> Typed<V> {
    /// Parses the view. Each call parses anew, since the cache keeps only text.
    pub fn new(object: &Rc<Object>) -> Result<Self> {
        Ok(Self {
            view: Rc::new(object.view()?),
            object: object.clone(),
        })
    }

    /// The update that `edit` makes, or `None` if it changes nothing.
    pub fn edit(&self, edit: impl FnOnce(&mut V)) -> Option<Update<V>> {
        let mut wanted = V::clone(&self.view);
        edit(&mut wanted);
        (wanted != *self.view).then(|| Update {
            current: self.clone(),
            wanted,
        })
    }
}

impl<V> Deref for Typed<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.view
    }
}

impl Object {
    /// Parses a view of it for reading. To edit the object, use [`Typed`].
    pub fn view<V: Kind>(&self) -> Result<V> {
        if !V::KINDS.contains(&&*self.resource.kind) {
            return Err(self.unreadable_error("the view is of another kind"));
        }
        self.parse()
    }

    /// Parses it as a read-only type that other parts share, such as one of the model's.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.text()?).map_err(|error| self.unreadable_error(error))
    }

    /// The error that says why this object can't be read.
    pub fn unreadable_error(&self, why: impl ToString) -> Error {
        Error::Unreadable {
            kind: self.resource.kind.to_string(),
            name: self.key.to_string(),
            why: why.to_string(),
        }
    }

    fn text(&self) -> Result<&str> {
        match &self.content {
            Content::Text(text) => Ok(text),
            Content::Unreadable(why) => Err(self.unreadable_error(why)),
            Content::None | Content::Pod(_) => {
                Err(self.unreadable_error("the cache doesn't keep its content"))
            }
        }
    }
}

/// A typed edit of one object, which a plan returns and a shell writes.
///
/// Only the fields in which `wanted` differs from `current` change. The write fails if the object
/// has changed since `current` was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Update<V> {
    pub current: Typed<V>,
    pub wanted: V,
}

impl<V: Kind> Update<V> {
    /// The whole object as it is to be, as JSON.
    pub fn to_json(&self) -> Result<Vec<u8>> {
        let object = &self.current.object;
        json::apply(object.text()?, &*self.current, &self.wanted).map_err(Error::from)
    }

    /// Only the changes and these preconditions, as a JSON merge patch.
    pub fn to_merge_patch(&self, preconditions: &impl Serialize) -> Result<Vec<u8>> {
        let object = &self.current.object;
        json::merge_patch(object.text()?, &*self.current, &self.wanted, preconditions)
            .map_err(Error::from)
    }
}
