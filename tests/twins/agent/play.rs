//! Plays one case on both nodes, and compares them each time that its pod comes to rest.
//!
//! The agents work at their own pace, so they differ for a while after every step. A difference
//! counts only once it has lasted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use plimsoll_harness::{Agent, ObjectExt, Value, block_on};
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::{Intended, agent as intended};
use tokio::sync::Semaphore;

use crate::case::{Case, name_of};
use crate::node::Node;
use crate::overlook::{self, Comparison};
use crate::record::has_ended;
use crate::rest::{self, Progress};
use crate::snapshot;
use crate::tally::{PARTED, Tally};

/// kubelet tries again within 15 seconds of a failure.
const LASTING: Duration = Duration::from_secs(17);
/// A pod that never comes to rest is compared once nothing has happened to it for this long.
const STALLED: Duration = Duration::from_secs(45);
/// A pod that never stops changing is compared after this long.
const RESTLESS: Duration = Duration::from_secs(150);
/// The host ports of plays are below those that the kernel hands out.
const PORTS: std::ops::Range<u32> = 20_000..30_000;

/// Ours, and then kubelet. The sandboxes end with the process.
pub static NODES: LazyLock<[Node; 2]> = LazyLock::new(|| {
    let starts =
        [Agent::Ours, Agent::Kubelet].map(|own| std::thread::spawn(move || Node::start(own)));
    starts.map(|start| start.join().expect("a node didn't start"))
});

/// The millicores of a node. Whether a pod is admitted must not depend on which others are there.
static CPU: LazyLock<(Semaphore, u32)> = LazyLock::new(|| {
    let cores = &NODES[0].sandbox.node()["status"]["allocatable"]["cpu"];
    // A fifth is left for pods that were deleted by force, and are still being stopped.
    let usable = cores.text().parse::<u32>().unwrap() * 800;
    (Semaphore::new(usable as usize), usable)
});

pub struct Outcome {
    /// The play's name, which is also its namespace.
    pub name: String,
    /// The case as it was played, with its names and port.
    pub case: Case,
    /// Each difference that lasted, with the number of steps that had been taken.
    pub differences: Vec<(usize, Difference)>,
    pub tally: Tally,
}

pub fn play(case: &Case) -> Outcome {
    static PLAYS: AtomicU32 = AtomicU32::new(0);
    let number = PLAYS.fetch_add(1, Ordering::Relaxed);
    let name = format!("play-{number}");
    let port = PORTS.start + number % PORTS.len() as u32;
    let _cpu = block_on(CPU.0.acquire_many(case.cpu().min(CPU.1))).unwrap();
    let mut play = Play {
        progress: Progress::default(),
        outcome: Outcome {
            name: name.clone(),
            case: case.for_play(&name, port as u16),
            differences: Vec::new(),
            tally: Tally::default(),
        },
        name,
    };
    play.run();
    for node in &*NODES {
        node.clean_up(&play.name);
    }
    play.outcome
}

fn event_delay() -> Duration {
    NODES[0].backlog.delay().max(NODES[1].backlog.delay())
}

struct Play {
    name: String,
    progress: Progress,
    outcome: Outcome,
}

impl Play {
    fn run(&mut self) {
        let (name, case) = (self.name.clone(), self.outcome.case.clone());
        if !self.on_both("pod", |node| node.prepare(&name, &case))
            || !self.on_both("pod", |node| node.apply(&name, &case.pod))
        {
            return;
        }
        let mut goes_on = self.compare();
        for (index, step) in case.steps.iter().enumerate() {
            if !goes_on {
                return;
            }
            if let Some(row) = self.why_not_to_take(step) {
                self.outcome.tally.add_intended(&[row]);
            } else if self.on_both("step", |node| node.take_step(&name, case.pod.name(), step)) {
                self.outcome.tally.add_step(step);
                self.progress.add(index, step);
                goes_on = self.compare();
            }
        }
    }

    /// The row by which the agents would answer this step differently, as the pod is now.
    fn why_not_to_take(&self, step: &Value) -> Option<Intended> {
        let record = NODES[1].record(&self.name);
        let pod = &record.pod;
        let is_created = |name: &str| !pod.container_id(name).is_empty();
        let mut regular = pod["spec"]["containers"].items().iter();
        let target =
            step["patch"]["spec"]["ephemeralContainers"][0]["targetContainerName"].as_str();
        if step.get("killSandbox").is_some() && !regular.any(|own| is_created(name_of(own))) {
            Some(intended::EARLY_SANDBOX_DEATH)
        } else if step.get("patch").is_none() {
            None
        } else if has_ended(pod) {
            Some(intended::ENDED_PODS)
        } else if self.progress.is_blocked_by(&record, "FailedMount") {
            Some(intended::WAITING_FOR_VOLUME)
        } else {
            target
                .filter(|name| !is_created(name))
                .map(|_| intended::NO_TARGET)
        }
    }

    /// Returns false if an API server refuses the change.
    fn on_both(
        &mut self,
        what: &str,
        change: impl Fn(&Node) -> Result<(), plimsoll_api::Error>,
    ) -> bool {
        let mut errors = NODES
            .each_ref()
            .map(change)
            .into_iter()
            .filter_map(Result::err);
        let Some(error) = errors.next() else {
            return true;
        };
        assert!(
            matches!(error.code(), Some(400..500)),
            "{}: {error}",
            self.name
        );
        self.outcome.tally.add_refusal(what, &error);
        false
    }

    /// Waits until the two sides are at rest and alike, or until all their differences have lasted.
    /// Returns false if they have parted ways, as we intend for some pods.
    fn compare(&mut self) -> bool {
        let steps_taken = self.progress.steps_taken;
        let began = Instant::now();
        let known: BTreeSet<_> = self
            .outcome
            .differences
            .iter()
            .map(|own| own.1.path.clone())
            .collect();
        let mut first_seen = BTreeMap::new();
        loop {
            let is_at_rest = self.wait_for_rest(began);
            let records = NODES.each_ref().map(|node| node.record(&self.name));
            let snapshots = [0, 1].map(|side| snapshot::take(&NODES[side], &records[side]));
            let Comparison {
                mut differences,
                overlooked,
                have_parted,
            } = overlook::compare(&records[1].pod, &snapshots);
            differences.retain(|difference| !known.contains(&difference.path));
            let now = Instant::now();
            let since = |own: &Difference| *first_seen.get(&own.path).unwrap_or(&now);
            first_seen = differences
                .iter()
                .map(|own| (own.path.clone(), since(own)))
                .collect();
            // A request that has been made doesn't change, unless it failed and is made again.
            let mut runs = records.iter().flat_map(|record| record.runs.values());
            let is_retrying = runs.any(|calls| !calls["error"].is_null());
            let lasting = LASTING + event_delay();
            let has_lasted = |own: &Difference| {
                (own.path.contains(".request.") && !is_retrying)
                    || now - first_seen[&own.path] >= lasting
            };
            if differences.iter().all(has_lasted) || began.elapsed() > RESTLESS + 2 * lasting {
                differences.retain(has_lasted);
                self.keep(steps_taken, &snapshots, &differences);
                let tally = &mut self.outcome.tally;
                tally.add_comparison(&snapshots[1], is_at_rest);
                tally.add_intended(&overlooked);
                if have_parted {
                    tally.add(PARTED);
                }
                let numbered = differences.into_iter().map(|own| (steps_taken, own));
                self.outcome.differences.extend(numbered);
                return !have_parted;
            }
            sleep(Duration::from_secs(1));
        }
    }

    /// Waits until neither agent has done anything new for a while. Returns false if it gave up.
    fn wait_for_rest(&self, began: Instant) -> bool {
        let is_deleted = self.progress.is_deleted;
        // A probe's result may take a delay and two periods to show.
        let has_probes = self.outcome.case.pod.to_string().contains("Probe\"");
        let quiet = Duration::from_millis(if has_probes && !is_deleted {
            5000
        } else {
            1500
        });
        loop {
            let sides = NODES.each_ref().map(|node| {
                let look =
                    |record: &mut _| (rest::is_at_rest(record, &self.progress), record.changed_at);
                node.records.with(&self.name, look).unwrap()
            });
            let unchanged = sides
                .iter()
                .flat_map(|side| side.1)
                .fold(began, Instant::max)
                .elapsed();
            let is_at_rest = sides.iter().all(|side| side.0);
            let enough = if is_at_rest { quiet } else { STALLED } + event_delay();
            if unchanged >= enough || began.elapsed() > RESTLESS {
                return is_at_rest;
            }
            sleep(Duration::from_millis(300));
        }
    }

    /// Writes what differed to the folder that `PLIMSOLL_TEST_KEEP` names, if that is set.
    fn keep(&self, steps_taken: usize, snapshots: &[Value; 2], differences: &[Difference]) {
        let folder = std::env::var("PLIMSOLL_TEST_KEEP").ok();
        let Some(folder) = folder.filter(|_| !differences.is_empty()) else {
            return;
        };
        let stem = format!("{folder}/{}", self.name);
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(format!("{stem}.yaml"), self.outcome.case.to_string()).unwrap();
        for (side, snapshot) in ["ours", "kubelet"].iter().zip(snapshots) {
            let file = format!("{stem}-step-{steps_taken}-{side}.json");
            std::fs::write(file, format!("{snapshot:#}")).unwrap();
        }
    }
}
