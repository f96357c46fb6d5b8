//! Stores the values that many pods have in common, such as their tolerations, only once.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A shared value. It compares and hashes by address, so that costs the same whatever its size.
#[derive(Debug, Default)]
pub struct Interned<T>(Rc<T>);

impl<T> Interned<T> {
    /// A value that is shared with its clones alone, and so equals no other.
    pub fn new(value: T) -> Self {
        Self(Rc::new(value))
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> std::ops::Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.0).hash(state);
    }
}

/// Finds a value by the JSON that it was made from, so that the replicas of a pod are decoded in
/// full only once.
pub struct Interner<T> {
    known: HashMap<Box<[u8]>, Interned<T>>,
    /// A buffer for the JSON of the source that is being looked up.
    text: Vec<u8>,
    /// The number of values at which the unused ones are next freed.
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            known: HashMap::new(),
            text: Vec::new(),
            sweep_at: 0,
        }
    }
}

impl<T> Interner<T> {
    /// Returns the value for `source`, and calls `make` if there is none yet. `make` is a plain
    /// function of the source, so equal sources can't stand for different values.
    pub fn get<S: DeserializeOwned>(
        &mut self,
        source: &impl Serialize,
        make: fn(S) -> T,
    ) -> serde_json::Result<Interned<T>> {
        self.text.clear();
        serde_json::to_writer(&mut self.text, source)?;
        if let Some(known) = self.known.get(self.text.as_slice()) {
            return Ok(known.clone());
        }
        if self.known.len() >= self.sweep_at {
            self.sweep();
        }
        let value = Interned::new(make(serde_json::from_slice(&self.text)?));
        self.known
            .insert(self.text.as_slice().into(), value.clone());
        Ok(value)
    }

    /// Frees the values that nothing else holds. [`Self::get`] does that too, but only as
    /// new values arrive.
    pub fn sweep(&mut self) {
        self.known.retain(|_, value| Rc::strong_count(&value.0) > 1);
        self.sweep_at = 64 + 2 * self.known.len();
        self.known.shrink_to(self.sweep_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_is_in_use_and_little_else() {
        let mut numbers = Interner::<u32>::default();
        let kept = numbers.get(&0, |number| number).unwrap();
        for number in 1..10_000 {
            numbers.get(&number, |number| number).unwrap();
        }
        assert_eq!(numbers.get(&0, |number| number).unwrap(), kept);
        assert!(numbers.known.len() < 100);
    }
}
