//! What happens to a history that differed: it is shrunk and printed.

use std::fmt::Write;
use std::time::Duration;

use plimsoll_harness::{ObjectExt, Value, json};
use plimsoll_twins::compare::{Difference, without_nulls};
use plimsoll_twins::shrink::shrink;

use crate::history::{History, Outcome};
use crate::step::Step;
use crate::twins::Twins;
use crate::view::Comparable;

/// How many smaller histories are played at once.
const BATCH: usize = 40;
const SHOWN_DIFFERENCES: usize = 8;

pub struct Failure {
    pub seed: u64,
    pub steps: Vec<Step>,
    pub differences: Vec<Difference>,
    /// Our cluster and upstream's, when they differed.
    pub seen: [Comparable; 2],
}

impl Failure {
    pub fn of(seed: u64, history: &History) -> Option<Self> {
        let Some(Outcome::Differed(differences)) = &history.outcome else {
            return None;
        };
        Some(Self {
            seed,
            steps: history.played.clone(),
            differences: differences.clone(),
            seen: history.last_seen.clone(),
        })
    }

    /// Where it differs first, whatever the name of the object.
    pub fn place(&self) -> String {
        place(&self.differences[0])
    }

    fn resembles(&self, other: &Self) -> bool {
        other.differences.iter().any(|it| place(it) == self.place())
    }

    pub fn shrink(self, twins: &mut Twins, limit: Duration) -> Self {
        // The first step makes the namespace, and always stays.
        let may_cut = |cut: &str| !cut.starts_with("/0") && !cut.ends_with("/index");
        let play = |outlines: &[Value]| {
            let all = outlines.iter().map(|it| from_outline(&self.steps, it));
            let histories = twins.play(all.collect(), Vec::new());
            let failure = |it| Self::of(self.seed, it).filter(|other| self.resembles(other));
            histories.iter().map(failure).collect()
        };
        shrink(outline(&self.steps), may_cut, limit, BATCH, play).unwrap_or(self)
    }

    pub fn report(&self) -> String {
        let mut text = format!(
            "The history of seed {} differs after these steps:\n",
            self.seed
        );
        for (index, step) in self.steps.iter().enumerate() {
            writeln!(text, "{:3}. {step}", index + 1).unwrap();
        }
        for difference in self.differences.iter().take(SHOWN_DIFFERENCES) {
            writeln!(text, "  {difference}").unwrap();
        }
        let more = self.differences.len().saturating_sub(SHOWN_DIFFERENCES);
        if more > 0 {
            writeln!(text, "  and {more} more").unwrap();
        }
        text
    }
}

/// The kind and the field, whatever the name of the object.
pub fn place(difference: &Difference) -> String {
    let (kind, rest) = difference.path.split_once('/').unwrap_or_default();
    format!("{kind} {}", rest.split_once(' ').unwrap_or_default().1)
}

/// What may be cut from a history: its steps, their restarts, and the fields of their manifests' specs.
fn outline(steps: &[Step]) -> Value {
    let entry = |(index, step): (usize, &Step)| {
        let spec = match step.action() {
            Some(Step::Create(manifest)) => manifest.get("spec"),
            _ => None,
        };
        let restart = matches!(step, Step::Restart(..)).then_some(true);
        without_nulls(json!({"index": index, "restart": restart, "spec": spec}))
    };
    steps.iter().enumerate().map(entry).collect()
}

fn from_outline(steps: &[Step], outline: &Value) -> Vec<Step> {
    let step = |entry: &Value| {
        let whole = &steps[entry["index"].as_u64()? as usize];
        let mut action = whole.action().cloned();
        if let Some(Step::Create(manifest)) = &mut action {
            manifest["spec"] = entry["spec"].clone();
            *manifest = without_nulls(manifest.take());
        }
        match whole {
            Step::Restart(program, _) if entry["restart"] == true => {
                Some(Step::Restart(*program, action.map(Box::new)))
            }
            _ => action,
        }
    };
    outline.items().iter().filter_map(step).collect()
}
