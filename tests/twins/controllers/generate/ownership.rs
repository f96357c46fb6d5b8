//! Objects that own each other in odd ways, for the garbage collector.

use super::*;

/// An object's kind follows from its number, so that others can name it before it exists.
const OBJECTS: [(&str, &str); 7] = [
    ("ConfigMap", "one"),
    ("Widget", "two"),
    ("Secret", "three"),
    ("ConfigMap", "four"),
    ("ClusterRole", "twin-ns-five"),
    ("Widget", "six"),
    ("ClusterRole", "twin-ns-seven"),
];

/// A graph has either cycles, or objects that can't be collected. With both, what is left would
/// depend on where the collector happened to break a cycle.
pub fn graph(dice: &Dice) -> Subject {
    let has_cycles = dice.one_in(4);
    let first = (0..5).map(|number| create(node(dice, number, has_cycles)));
    Subject::new(first.collect(), 1, move |dice| {
        let mut steps = Vec::new();
        for _ in 0..2 {
            let number = dice.between(0..=6) as usize;
            let (kind, name) = OBJECTS[number];
            let target = named(kind, name);
            let references =
                json!({"metadata": {"ownerReferences": owners(dice, number, has_cycles)}});
            match dice.between(0..=7) {
                0..=2 => steps.push(create(node(dice, number, has_cycles))),
                3 | 4 => steps.push(delete(dice, target)),
                5 => steps.push(Step::Release(any_of(dice, kind))),
                _ => steps.extend(patch(&target, without_nulls(references))),
            }
        }
        steps
    })
}

fn node(dice: &Dice, number: usize, has_cycles: bool) -> Value {
    let (kind, name) = OBJECTS[number];
    let finalizers = dice.maybe_one_of(
        3,
        json!([[HOLD], [HOLD], ["orphan"], ["foregroundDeletion"]]),
    );
    manifest(kind, name).metadata(json!({
        "ownerReferences": owners(dice, number, has_cycles),
        "finalizers": (!has_cycles).then_some(finalizers),
    }))
}

fn owners(dice: &Dice, number: usize, has_cycles: bool) -> Value {
    let candidates = match (has_cycles, OBJECTS[number].0) {
        (false, _) => &OBJECTS[..number],
        (true, "ClusterRole") => &[OBJECTS[4], OBJECTS[6]],
        (true, _) => &OBJECTS[..],
    };
    if candidates.is_empty() {
        return json!([]);
    }
    let mut chosen: Vec<_> = (0..dice.pick(&[0, 1, 1, 1, 2, 2]))
        .map(|_| dice.pick(candidates))
        .collect();
    chosen.dedup();
    let reference = |(kind, name): (&str, &str)| {
        let api_version = kinds::named(kind).api_version;
        let reference = json!({
            "apiVersion": api_version, "kind": kind, "name": name,
            "blockOwnerDeletion": dice.maybe(2, true),
        });
        // The UIDs are made up, since a reference by the right UID and a wrong name is a row of
        // the table.
        let odd = dice.pick_json(json!([
            {"apiVersion": "example.com/v9", "uid": format!("{NS}-unserved-{name}")},
            {"kind": "Unheard", "uid": format!("{NS}-unheard-{name}")},
            {"uid": format!("{NS}-former-{name}")},
        ]));
        if !has_cycles && dice.one_in(8) {
            reference.with(odd)
        } else {
            reference
        }
    };
    chosen.into_iter().map(reference).collect()
}
