//! What happens to a history that differed: it is shrunk and printed.

use std::fmt::Write;
use std::time::Duration;

use plimsoll_twins::compare::Difference;
use plimsoll_twins::shrink::{shrink, without_one_field, without_some_items};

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
        let seed = self.seed;
        let mut smallest = None;
        let fail = |candidates: &[Vec<Step>]| {
            let histories = twins.play(candidates.to_vec(), Vec::new());
            let failures: Vec<_> = histories
                .iter()
                .map(|it| Self::of(seed, it).filter(|other| self.resembles(other)))
                .collect();
            let results = failures.iter().map(Option::is_some).collect();
            smallest = failures.into_iter().flatten().next().or(smallest.take());
            results
        };
        shrink(
            self.steps.clone(),
            limit,
            BATCH,
            |steps| smaller(steps),
            fail,
        );
        smallest.unwrap_or(self)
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

/// The history with fewer steps, and then with a field less in one of its manifests. The first step
/// makes the namespace, and always stays.
fn smaller(steps: &[Step]) -> Vec<Vec<Step>> {
    let (first, rest) = steps.split_at(1);
    let fewer = without_some_items(rest).into_iter();
    let mut all: Vec<_> = fewer.map(|rest| [first, &rest].concat()).collect();
    if steps.iter().any(|step| matches!(step, Step::Restart(..))) {
        all.insert(0, steps.iter().filter_map(Step::action).cloned().collect());
    }
    for (index, step) in steps.iter().enumerate().skip(1) {
        let Step::Create(manifest) = step else {
            continue;
        };
        for spec in without_one_field(&manifest["spec"]) {
            let mut manifest = manifest.clone();
            manifest["spec"] = spec;
            let mut steps = steps.to_vec();
            steps[index] = Step::Create(manifest);
            all.push(steps);
        }
    }
    all
}
