//! The order in which a group runs its scenarios, on a fixture that only records what happens.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use super::{Fixture, Group, Scenario};
use crate::eventually;

type Events = Arc<Mutex<Vec<&'static str>>>;

thread_local! {
    /// Where a fixture that this thread starts records its events.
    static EVENTS: RefCell<Events> = RefCell::default();
}

struct Recorder(Events);

impl Recorder {
    fn start() -> Self {
        let recorder = Self(EVENTS.with_borrow(Arc::clone));
        recorder.record("start");
        recorder
    }

    fn record(&self, event: &'static str) {
        self.0.lock().unwrap().push(event);
    }
}

impl Fixture for Recorder {
    fn after_scenario(&self) {}
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.record("end");
    }
}

const fn scenario(needs: &'static [usize], run: fn(&mut Recorder)) -> Scenario<Recorder> {
    let name = "a scenario";
    Scenario { name, needs, run }
}

const FAILING: usize = 2;
static SCENARIOS: [Scenario<Recorder>; 6] = [
    scenario(&[], |recorder| recorder.record("0")),
    scenario(&[], |recorder| recorder.record("1")),
    scenario(&[], |_| panic!("this scenario fails on purpose")),
    scenario(&[0], |recorder| recorder.record("3")),
    scenario(&[FAILING], |recorder| recorder.record("4")),
    scenario(&[3], |recorder| recorder.record("5")),
];

/// Begins the tests of each batch together, once those of the batch before have ended. Returns the
/// events, and the tests that failed.
fn run(batches: &[&[usize]]) -> (String, Vec<usize>) {
    let group = Group::new(Recorder::start, &SCENARIOS);
    let events = Events::default();
    let mut failed = Vec::new();
    for batch in batches {
        // This stands in for the seconds that a sandbox takes to start.
        let delay = events.lock().unwrap();
        std::thread::scope(|scope| {
            let spawn = |&index: &usize| {
                let group = &group;
                let events = &events;
                scope.spawn(move || {
                    EVENTS.set(events.clone());
                    group.run(index);
                })
            };
            let tests: Vec<_> = batch.iter().map(spawn).collect();
            eventually("all tests to begin", || {
                (group.lock().pending.len() == batch.len()).then_some(())
            });
            drop(delay);
            for (test, &index) in tests.into_iter().zip(*batch) {
                if test.join().is_err() {
                    failed.push(index);
                }
            }
        });
    }
    (events.lock().unwrap().join(" "), failed)
}

#[test]
fn scenarios_share_one_fixture_in_their_declared_order() {
    assert_eq!(run(&[&[5, 3, 1, 0]]), ("start 0 1 3 5 end".into(), vec![]));
}

#[test]
fn what_a_selected_scenario_needs_runs_at_its_place_in_the_order() {
    assert_eq!(run(&[&[5]]), ("start 0 3 5 end".into(), vec![]));
    assert_eq!(run(&[&[5, 1]]), ("start 0 1 3 5 end".into(), vec![]));
}

#[test]
fn a_failure_fails_only_the_scenarios_that_need_it() {
    let events = "start 0 1 end start 0 3 5 end".into();
    assert_eq!(run(&[&[0, 1, 2, 3, 4, 5]]), (events, vec![FAILING, 4]));
}

#[test]
fn a_scenario_that_comes_late_gets_a_fixture_of_its_own() {
    let events = "start 0 3 end start 1 end".into();
    assert_eq!(run(&[&[3], &[1]]), (events, vec![]));
}
