//! Turns a seed into a case.
//!
//! Values are odd but valid, and most pods run. A case must also come to rest, whatever the
//! machine's speed, so a container fails either once or every time, and at most one step disrupts
//! the pod.

mod container;
mod environment;
mod objects;
mod pod;
mod probes;
mod security;
mod steps;
mod volumes;

use plimsoll_harness::Value;
use plimsoll_twins::{Dice, compare::without_nulls};

use crate::case::Case;

pub use objects::cluster_objects;

pub fn case(seed: u64) -> Case {
    let dice = Dice::new(seed);
    let (pod, plan) = pod::pod(&dice);
    let pod = without_nulls(pod);
    let steps = steps::steps(&dice, &pod, &plan);
    let objects = objects::objects(&dice, &pod);
    Case {
        objects: objects.into_iter().map(without_nulls).collect(),
        pod,
        steps: steps.into_iter().map(without_nulls).collect(),
    }
}

/// What is decided for the pod as a whole, before its containers are made.
pub struct Plan {
    /// The volumes that a container may mount.
    pub volumes: Vec<Value>,
    pub is_on_host_network: bool,
    /// Whether a container may ignore its signal, which is only affordable with a short grace.
    pub has_short_grace: bool,
    /// Whether each container gets limits that equal its requests.
    pub is_guaranteed: bool,
}

/// From one to `most` values, each made from its index.
fn several(dice: &Dice, most: u64, make: impl FnMut(u64) -> Value) -> Value {
    (0..dice.between(1..=most)).map(make).collect()
}

/// One of the `usual` choices, but once in `times` one of the `odd` ones.
fn mostly(dice: &Dice, usual: Value, times: u64, odd: Value) -> Value {
    dice.pick_json(if dice.one_in(times) { odd } else { usual })
}

/// True or false once in `times`, and otherwise null.
fn flag(dice: &Dice, times: u64) -> Value {
    dice.maybe(times, !dice.one_in(3))
}

/// A value that is made only once in `times`, for what is costly to make. Otherwise it is null.
fn sometimes(dice: &Dice, times: u64, make: impl FnOnce() -> Value) -> Value {
    if dice.one_in(times) {
        make()
    } else {
        Value::Null
    }
}

/// Text that needs care in a variable, a file or an annotation.
fn odd_text(dice: &Dice) -> Value {
    dice.pick_json(serde_json::json!([
        "plain",
        "",
        " padded ",
        "two\nlines\n",
        "a=b=c",
        "quote\" back\\slash 'single'",
        "tab\t\r",
        "é 雪 😀",
        "bell\u{7} feed\u{c} escape\u{1b} \u{7f}",
        "\u{85}\u{a0}\u{ad}\u{200b}\u{2028}",
        "\u{feff}\u{e000}\u{301}\u{e0001}",
        "<a&b>",
        "$(A)",
        "%s %d",
    ]))
}
