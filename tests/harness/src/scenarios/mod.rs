//! Groups of tests that take one sandbox through several scenarios, one after the other.
//!
//! Each scenario is an ordinary `#[test]`, which is listed, selected and reported by its own name.
//! The first one to run starts the group's [`Fixture`]. That takes seconds, by when the test runner
//! has started all the others that were selected. They then use the fixture in the order in which
//! they are declared, each on its own thread, and the last one drops it.
//!
//! A scenario that fails takes its fixture with it, and the next one starts another. So does a
//! scenario that comes too late for its place in the order, as with `--test-threads=1`.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Condvar, Mutex, MutexGuard};

use super::{Sandbox, report};

/// Declares a group of scenarios: a module with one test for each.
///
/// ```text
/// scenarios! {
///     mod a_full_etcd_heals: Cluster = full_etcd::start();
///     test full_etcd::old_history_goes;
///     step full_etcd::fill;
///     test full_etcd::live_objects_can_be_deleted needs old_history_goes, fill;
///     long_test full_etcd::a_restore_starts needs fill;
/// }
/// ```
///
/// Each line names a function that takes a reference to the fixture.
///
/// | Word | Meaning |
/// |---|---|
/// | `test` | A test, named after the function |
/// | `long_test` | A test that is ignored, except by `scripts/test --long` |
/// | `step` | Preparation that isn't a test, and runs only if a selected test needs it |
/// | `needs` | Earlier lines that must have run on the same fixture, even if they aren't selected |
#[macro_export]
macro_rules! scenarios {
    (
        $(#[$doc:meta])*
        mod $group:ident: $fixture:ty = $start:expr;
        $($kind:ident $module:ident::$name:ident $(needs $($needed:ident),+)?;)+
    ) => {
        $(#[$doc])*
        mod $group {
            use super::*;
            use $crate::scenarios::{Group, Scenario};

            /// Numbers the scenarios in the order of their declaration.
            #[allow(non_camel_case_types, dead_code, clippy::enum_variant_names)]
            enum Index {
                $($name),+
            }

            static GROUP: Group<$fixture> = Group::new(
                || $start,
                &[$(Scenario {
                    name: stringify!($name),
                    needs: &[$($(Index::$needed as usize),+)?],
                    run: |fixture| $module::$name(fixture),
                }),+],
            );

            $($crate::scenarios!(@$kind $name);)+
        }
    };
    (@test $name:ident $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn $name() {
            GROUP.run(Index::$name as usize);
        }
    };
    (@long_test $name:ident) => {
        $crate::scenarios!(@test $name #[ignore = "runs with scripts/test --long"]);
    };
    (@step $name:ident) => {};
}

/// What the scenarios of a group share: a sandbox, and whatever they have set up in it.
pub trait Fixture {
    /// Runs after each scenario, to check what it has left or to clean up for the next.
    fn after_scenario(&self);
}

impl Fixture for Sandbox {
    fn after_scenario(&self) {
        self.assert_no_write_was_refused();
    }
}

/// Lets a fixture own a sandbox and also hold what borrows from it, such as a namespace. Make it
/// the fixture's last field: the sandbox ends when this is dropped.
pub struct StaticSandbox(&'static Sandbox);

impl StaticSandbox {
    pub fn new(sandbox: Sandbox) -> Self {
        Self(Box::leak(Box::new(sandbox)))
    }

    pub fn get(&self) -> &'static Sandbox {
        self.0
    }
}

impl Deref for StaticSandbox {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        self.0
    }
}

impl Drop for StaticSandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            report::agent_log(self.0);
        }
        self.0.process.end();
    }
}

/// One line of [`scenarios!`].
pub struct Scenario<F> {
    pub name: &'static str,
    /// The indexes of the scenarios that must have run before this one.
    pub needs: &'static [usize],
    pub run: fn(&mut F),
}

/// The scenarios that share a fixture. Use [`scenarios!`] to declare one.
pub struct Group<F: 'static> {
    start: fn() -> F,
    scenarios: &'static [Scenario<F>],
    state: Mutex<State<F>>,
    changed: Condvar,
}

struct State<F> {
    /// The scenarios whose tests have begun and not ended. The first of them gets the fixture next.
    pending: BTreeSet<usize>,
    /// Whether a test is starting or using the fixture.
    is_busy: bool,
    /// The fixture, while it passes from one test to the next.
    idle: Option<Started<F>>,
    failed: BTreeSet<usize>,
    start_failed: bool,
}

struct Started<F> {
    fixture: F,
    /// The scenarios that have run on this fixture.
    done: BTreeSet<usize>,
}

impl<F> Started<F> {
    /// Whether it is too late for a scenario, since it or a later one has run.
    fn is_past(&self, index: usize) -> bool {
        self.done.last().is_some_and(|last| index <= *last)
    }
}

impl<F: Fixture> Group<F> {
    pub const fn new(start: fn() -> F, scenarios: &'static [Scenario<F>]) -> Self {
        let state = State {
            pending: BTreeSet::new(),
            is_busy: false,
            idle: None,
            failed: BTreeSet::new(),
            start_failed: false,
        };
        Self {
            start,
            scenarios,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// The body of a scenario's test.
    pub fn run(&self, index: usize) {
        let mut test = PendingTest::begin(self, index);
        let mut started = test.wait_for_fixture();
        for step in self.steps_before(index, &started) {
            println!("running {} first", self.scenarios[step].name);
            test.run_on(&mut started, step);
        }
        test.run_on(&mut started, index);
        self.lock().idle = Some(started);
    }

    /// What has to run before the scenario at `index`: all that it needs, and all that a later test
    /// needs and that would otherwise miss its place in the order.
    fn steps_before(&self, index: usize, started: &Started<F>) -> BTreeSet<usize> {
        let state = self.lock();
        let mut steps = BTreeSet::new();
        for &pending in &state.pending {
            let needs = self.all_needs(pending);
            if needs.is_disjoint(&state.failed) {
                steps.extend(needs);
            }
        }
        steps.retain(|&step| step < index && !started.is_past(step));
        steps
    }

    /// What a scenario needs, directly or not.
    fn all_needs(&self, index: usize) -> BTreeSet<usize> {
        let mut needs = BTreeSet::new();
        for &needed in self.scenarios[index].needs {
            assert!(needed < index, "a scenario can need only earlier ones");
            needs.insert(needed);
            needs.extend(self.all_needs(needed));
        }
        needs
    }
}

impl<F> Group<F> {
    fn lock(&self) -> MutexGuard<'_, State<F>> {
        self.state.lock().unwrap()
    }
}

/// A test from its beginning to its end. Dropping it lets the next test go, even after a panic.
struct PendingTest<'a, F: 'static> {
    group: &'a Group<F>,
    index: usize,
    activity: Activity,
}

/// What a test is doing. If it panics, this is what has failed.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Waiting,
    StartingFixture,
    Running(usize),
}

impl<'a, F: Fixture> PendingTest<'a, F> {
    fn begin(group: &'a Group<F>, index: usize) -> Self {
        group.lock().pending.insert(index);
        Self {
            group,
            index,
            activity: Activity::Waiting,
        }
    }

    /// Waits until all earlier tests have ended, and starts a fixture if there is no usable one.
    fn wait_for_fixture(&mut self) -> Started<F> {
        let group = self.group;
        let needs = group.all_needs(self.index);
        loop {
            let must_wait =
                |state: &mut State<F>| state.is_busy || state.pending.first() != Some(&self.index);
            let mut state = group.changed.wait_while(group.lock(), must_wait).unwrap();
            if state.start_failed {
                drop(state);
                panic!("the sandbox didn't start: another test of this group says why");
            }
            if let Some(&failed) = needs.intersection(&state.failed).next() {
                drop(state);
                panic!("this needs {}, which failed", group.scenarios[failed].name);
            }
            state.is_busy = true;
            self.activity = Activity::StartingFixture;
            let idle = state.idle.take();
            drop(state);

            let is_usable = |started: &Started<F>| {
                let mut missing = needs.difference(&started.done).chain([&self.index]);
                missing.all(|&index| !started.is_past(index))
            };
            if let Some(started) = idle.filter(is_usable) {
                return started;
            }
            let started = Started {
                fixture: (group.start)(),
                done: BTreeSet::new(),
            };
            // Earlier tests may have begun meanwhile, and they go first.
            let mut state = group.lock();
            state.idle = Some(started);
            state.is_busy = false;
            self.activity = Activity::Waiting;
            group.changed.notify_all();
        }
    }

    fn run_on(&mut self, started: &mut Started<F>, index: usize) {
        self.activity = Activity::Running(index);
        (self.group.scenarios[index].run)(&mut started.fixture);
        started.fixture.after_scenario();
        started.done.insert(index);
    }
}

impl<F> Drop for PendingTest<'_, F> {
    fn drop(&mut self) {
        let mut state = self.group.lock();
        if std::thread::panicking() {
            match self.activity {
                Activity::Waiting => {}
                Activity::StartingFixture => state.start_failed = true,
                Activity::Running(index) => _ = state.failed.insert(index),
            }
        }
        if self.activity != Activity::Waiting {
            state.is_busy = false;
        }
        state.pending.remove(&self.index);
        let was_last = state.pending.is_empty();
        let unused = state.idle.take_if(|_| was_last);
        drop(state);
        self.group.changed.notify_all();
        drop(unused);
    }
}

#[cfg(test)]
mod tests;
