//! Counts what a run has exercised, so that one which proved too little fails.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use plimsoll_harness::{ObjectExt, Value};
use plimsoll_twins::intended::Intended;

/// Each fact must hold for at least one pod in this many. A run is held to half of that, and only
/// to the facts that it is long enough to meet ten times.
const EXPECTED: [(&str, u64); 18] = [
    ("the pod was deleted", 1),
    ("a container was seen from inside", 2),
    ("a container was stopped", 2),
    ("a container restarted", 6),
    ("a probe or a pull was seen", 4),
    ("a hook ran", 25),
    ("phase Succeeded", 4),
    ("phase Failed", 4),
    ("warning Unhealthy", 12),
    ("warning FailedMount", 25),
    ("warning BackOff", 12),
    ("waiting CreateContainerConfigError", 15),
    ("step apply", 10),
    ("step patch ephemeralcontainers", 12),
    ("step patch resize", 30),
    ("a container was resized in place", 80),
    ("step kill", 30),
    ("step killSandbox", 30),
];
const NOT_AT_REST: &str = "compared without coming to rest";
const POD_REFUSED: &str = "the API server refused the pod";
pub const NOT_REPRODUCED: &str = "a difference didn't reproduce";
pub const PARTED: &str = "ended early at an intended difference";
/// Each of these may hold for at most one pod in this many.
const TOLERATED: [(&str, u64); 4] = [
    (PARTED, 5),
    (POD_REFUSED, 6),
    (NOT_AT_REST, 10),
    (NOT_REPRODUCED, 6),
];

/// What held for one pod.
#[derive(Default)]
pub struct Tally(BTreeSet<String>);

impl Tally {
    pub fn add(&mut self, fact: impl Into<String>) {
        self.0.insert(fact.into());
    }

    pub fn add_refusal(&mut self, what: &str, error: &plimsoll_api::Error) {
        eprintln!(
            "The API server refused a {what}: {:.300}",
            error.to_string()
        );
        self.add(format!("the API server refused the {what}"));
    }

    pub fn add_step(&mut self, step: &Value) {
        let mut keys = step
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys());
        let kind = keys.next().map_or("", String::as_str);
        self.add(format!("step {kind} {}", step["subresource"].text()).trim_end());
    }

    /// The facts are taken from kubelet's side.
    pub fn add_comparison(&mut self, snapshot: &Value, is_at_rest: bool) {
        let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
        let runs = fields(&snapshot["runtime"]);
        let has_call = |call: &str| runs.values().any(|calls| !calls[call].is_null());
        let has_cgroup = |own: &Value| !fields(&own["cgroup"]).is_empty();
        for (fact, holds) in [
            (NOT_AT_REST, !is_at_rest),
            ("the pod was deleted", snapshot["isGone"] == true),
            (
                "a container was seen from inside",
                fields(&snapshot["inside"]).values().any(has_cgroup),
            ),
            ("a container was stopped", has_call("StopContainer")),
            (
                "a container was resized in place",
                has_call("UpdateContainerResources"),
            ),
            (
                "a container restarted",
                runs.keys().any(|run| run.ends_with("#1")),
            ),
            (
                "a probe or a pull was seen",
                !fields(&snapshot["repeated"]).is_empty(),
            ),
            ("a hook ran", has_call("hooks")),
        ] {
            if holds {
                self.add(fact);
            }
        }
        self.add(format!("phase {}", snapshot.phase()));
        for warning in fields(&snapshot["warnings"]).keys() {
            self.add(format!(
                "warning {}",
                warning.split(' ').next().unwrap_or_default()
            ));
        }
        for status in fields(&snapshot["status"]["containers"]).values() {
            let reason = status["state"]["waiting"]["reason"].as_str();
            self.0
                .extend(reason.map(|reason| format!("waiting {reason}")));
        }
    }

    pub fn add_intended(&mut self, rows: &[Intended]) {
        self.0
            .extend(rows.iter().map(|row| format!("intended: {}", row.case)));
    }
}

/// For how many pods of a run each fact held.
#[derive(Default)]
pub struct Totals {
    pub pods: u64,
    facts: BTreeMap<String, u64>,
}

impl Totals {
    pub fn add(&mut self, tally: Tally) {
        self.pods += 1;
        for fact in tally.0 {
            *self.facts.entry(fact).or_default() += 1;
        }
    }

    /// The ways in which the run proved too little.
    pub fn shortfalls(&self) -> Vec<String> {
        let count = |fact: &str| self.facts.get(fact).copied().unwrap_or(0);
        let is_rare = |(fact, one_in): &(&str, u64)| {
            let expected = self.pods / one_in;
            expected >= 10 && count(fact) < expected / 2
        };
        let is_common = |(fact, one_in): &(&str, u64)| count(fact) > (self.pods / one_in).max(3);
        let facts = EXPECTED
            .into_iter()
            .filter(is_rare)
            .chain(TOLERATED.into_iter().filter(is_common));
        facts
            .map(|(fact, _)| format!("{fact}: {} of {} pods", count(fact), self.pods))
            .collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "Of {} pods:", self.pods)?;
        for (fact, count) in &self.facts {
            writeln!(formatter, "{count:6}  {fact}")?;
        }
        Ok(())
    }
}

#[test]
fn a_run_of_refused_pods_proves_too_little() {
    let mut totals = Totals::default();
    for _ in 0..40 {
        totals.add(Tally([POD_REFUSED.into()].into()));
    }
    let shortfalls = totals.shortfalls();
    assert!(shortfalls.contains(&format!("{POD_REFUSED}: 40 of 40 pods")));
    assert!(shortfalls.contains(&"a container was seen from inside: 0 of 40 pods".into()));
}
