//! The two clusters, and the loop that takes many histories through them at once.

use std::time::{Duration, Instant};

use futures::future::join_all;
use plimsoll_harness::block_on;

use crate::cluster::Cluster;
use crate::history::{History, Need};
use crate::play;
use crate::step::{Program, Step};

/// So many steps are played before the managers must catch up, which keeps their queues short.
const STEPS_AT_ONCE: usize = 16;
/// The loop goes round at most this often.
const TICK: Duration = Duration::from_millis(300);
/// A restart waits at most this long for histories that keep changing.
const RESTLESS: Duration = Duration::from_secs(100);

/// The first cluster has our controllers, except while they are swapped. The second always has
/// upstream's.
pub struct Twins {
    clusters: [Cluster; 2],
    first_program: Program,
    namespaces: usize,
}

/// When the managers restart, beside the restarts that histories have as steps.
pub type Restarts = Vec<(usize, Program)>;

impl Twins {
    pub fn start() -> Self {
        Self {
            clusters: on_both([Program::Ours, Program::Upstream], Cluster::start),
            first_program: Program::Ours,
            namespaces: 0,
        }
    }

    /// Plays each list of steps to its end, or to its first difference. Each of `restarts` comes
    /// once the histories have together played its number of steps.
    pub fn play(&mut self, all: Vec<Vec<Step>>, mut restarts: Restarts) -> Vec<History> {
        if self.first_program != Program::Ours && !all.is_empty() {
            self.restart(Program::Ours, |_| {});
        }
        let mut histories: Vec<_> = all.into_iter().map(|steps| self.begin(steps)).collect();
        let mut played = 0;
        while histories.iter().any(|it| it.outcome.is_none()) {
            let caught_up_to = Instant::now();
            if histories
                .iter()
                .any(|it| it.due(&self.clusters, caught_up_to).is_some())
            {
                let due = restarts.extract_if(.., |(after, _)| *after <= played);
                let due = due.last().map(|(_, program)| program);
                let caught_up_to = match due {
                    Some(_) => self.wait_for_verdicts(&mut histories),
                    None => caught_up_to,
                };
                on_both(self.clusters.each_ref(), Cluster::wait_for_manager);
                played += self.advance(&mut histories, caught_up_to, due);
            }
            std::thread::sleep(TICK.saturating_sub(caught_up_to.elapsed()));
        }
        histories
    }

    /// Waits until no history is changing or differs. A kill in the middle of a step would stop the
    /// two managers at different points of it, and a restart could mend a difference before it counts.
    fn wait_for_verdicts(&self, histories: &mut [History]) -> Instant {
        let began = Instant::now();
        let mut open: Vec<_> = histories.iter_mut().collect();
        loop {
            let now = Instant::now();
            on_both(self.clusters.each_ref(), Cluster::wait_for_manager);
            open.retain_mut(|history| {
                if let Need::Nudge(view) = history.check(&self.clusters, now) {
                    block_on(play::nudge(&self.clusters[1], &view));
                }
                let is_at_rest = history.is_quiet(&self.clusters, now) && !history.is_differing;
                history.outcome.is_none() && !is_at_rest
            });
            if open.is_empty() || now - began > RESTLESS {
                return now;
            }
            std::thread::sleep(TICK);
        }
    }

    fn begin(&mut self, steps: Vec<Step>) -> History {
        self.namespaces += 1;
        History::new(format!("twin{:05}", self.namespaces), steps)
    }

    /// Plays the next step of the histories that have settled, and returns how many did.
    fn advance(
        &mut self,
        all: &mut [History],
        caught_up_to: Instant,
        due: Option<Program>,
    ) -> usize {
        let mut running: Vec<_> = all.iter_mut().filter(|it| it.outcome.is_none()).collect();
        running.sort_by_key(|history| history.played.len());
        let mut ready = Vec::new();
        let mut at_restart = Vec::new();
        let mut unsettled = Vec::new();
        for history in running {
            if ready.len() >= STEPS_AT_ONCE && due.is_none() {
                unsettled.push(history);
                continue;
            }
            match history.check(&self.clusters, caught_up_to) {
                Need::Step(views) if history.wanted_restart().is_some() => {
                    at_restart.push((history, views));
                }
                Need::Step(views) => ready.push((history, views)),
                Need::Nudge(view) => {
                    block_on(play::nudge(&self.clusters[1], &view));
                    unsettled.push(history);
                }
                Need::Time if history.outcome.is_some() => {}
                Need::Time => unsettled.push(history),
            }
        }
        // A restart that is a step waits until no history can go on without one.
        let is_stuck = ready.is_empty() && unsettled.is_empty();
        let wanted = at_restart.first().filter(|_| is_stuck);
        let restart = due.or(wanted.and_then(|(history, _)| history.wanted_restart()));
        if let Some(program) = restart {
            ready.extend(at_restart.extract_if(.., |(it, _)| it.wanted_restart() == restart));
            let others = unsettled
                .into_iter()
                .chain(at_restart.into_iter().map(|it| it.0));
            others.for_each(|history| history.note_restart(program));
        }
        let count = ready.len();
        let play_steps = |clusters: &[Cluster; 2]| {
            let steps = ready.into_iter();
            block_on(join_all(
                steps.map(|(it, views)| it.step(clusters, *views, restart)),
            ));
        };
        match restart {
            Some(program) => self.restart(program, play_steps),
            None => play_steps(&self.clusters),
        }
        count
    }

    fn restart(&mut self, first: Program, meanwhile: impl FnOnce(&[Cluster; 2])) {
        let [one, two] = &self.clusters;
        on_both([one, two], Cluster::kill_manager);
        meanwhile(&self.clusters);
        on_both(
            [(one, first), (two, Program::Upstream)],
            |(cluster, program)| {
                cluster.start_manager(program);
                cluster.wait_for_manager();
            },
        );
        self.first_program = first;
    }
}

fn on_both<T: Send, U: Send>(both: [T; 2], work: impl Fn(T) -> U + Sync) -> [U; 2] {
    std::thread::scope(|scope| {
        let threads = both.map(|one| scope.spawn(|| work(one)));
        threads.map(|thread| thread.join().unwrap())
    })
}
