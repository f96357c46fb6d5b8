//! Random choices that are the same for the same seed.

use std::ops::RangeInclusive;

use serde_json::Value;

/// Its methods take `&self`, so that one `json!` can hold several choices.
pub struct Dice(std::cell::RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed).into())
    }

    pub fn between(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.borrow_mut().u64(range)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.between(1..=times) == 1
    }

    /// One of `choices`, which must not be empty. List a choice twice to make it likelier.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.0.borrow_mut().usize(..choices.len())].clone()
    }

    /// One item of a JSON array, for choices of different types.
    pub fn pick_json(&self, choices: Value) -> Value {
        self.pick(choices.as_array().expect("the choices are an array"))
    }

    /// A value once in `times`, and otherwise null, which [`without_nulls`] then removes.
    ///
    /// [`without_nulls`]: crate::compare::without_nulls
    pub fn maybe(&self, times: u64, value: impl Into<Value>) -> Value {
        if self.one_in(times) {
            value.into()
        } else {
            Value::Null
        }
    }

    /// One item of a JSON array once in `times`, and otherwise null.
    pub fn maybe_one_of(&self, times: u64, choices: Value) -> Value {
        self.maybe(times, self.pick_json(choices))
    }
}
