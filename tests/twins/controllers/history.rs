//! One history on its way through both clusters.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use plimsoll_api::Error;
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::Intended;
use serde_json::json;

use crate::cluster::Cluster;
use crate::step::{Program, Step};
use crate::verdict::{self, Verdict};
use crate::view::{Comparable, View};
use crate::{play, timers};

/// A history has settled once nothing in it has changed for this long, and both managers have
/// answered since. Upstream gathers some events for a second before it acts.
const QUIET: Duration = Duration::from_millis(1300);
/// After its last step it must be quiet for longer, since no later look would see a late change.
const LAST_LOOK: Duration = Duration::from_secs(5);
/// Upstream's controllers are nudged once a difference has stood for this long.
const NUDGE_AFTER: Duration = Duration::from_secs(3);
/// A difference counts once it has stood for this long. Upstream collects pods every 20 seconds.
const PATIENCE: Duration = Duration::from_secs(25);
const PATIENCE_WITH_RETRIES: Duration = Duration::from_secs(65);

pub enum Outcome {
    Agreed,
    /// The clusters went separate ways, as we intend.
    Parted(Intended),
    /// They made a random choice differently, and it would matter to the steps that are left.
    ChoseApart,
    Differed(Vec<Difference>),
}

pub struct History {
    pub namespace: String,
    to_play: VecDeque<Step>,
    /// The steps so far, with the restarts that came between them.
    pub played: Vec<Step>,
    /// What the API servers said to the steps that they refused.
    pub refusals: Vec<Error>,
    pub overlooked: BTreeSet<Intended>,
    /// How many objects have gone, and which kinds there have been.
    pub deletions: usize,
    pub kinds: BTreeSet<&'static str>,
    pub outcome: Option<Outcome>,
    /// Whether the clusters differed when they were last compared.
    pub is_differing: bool,
    /// Both clusters as they were at the last verdict.
    pub last_seen: [Comparable; 2],
    /// Both clusters as they were when the last step was played.
    before: Option<[View; 2]>,
    acted_at: Instant,
    /// When it was last compared in vain, and what had changed last by then.
    waiting: Option<(Instant, Instant)>,
    nudged_at: Option<Instant>,
    has_chosen_apart: bool,
}

/// What a history needs next.
pub enum Need {
    Time,
    Nudge(View),
    Step(Box<[View; 2]>),
}

impl History {
    pub fn new(namespace: String, steps: Vec<Step>) -> Self {
        Self {
            namespace,
            to_play: steps.into(),
            played: Vec::new(),
            refusals: Vec::new(),
            overlooked: BTreeSet::new(),
            deletions: 0,
            kinds: BTreeSet::new(),
            outcome: None,
            is_differing: false,
            last_seen: Default::default(),
            before: None,
            acted_at: Instant::now(),
            waiting: None,
            nudged_at: None,
            has_chosen_apart: false,
        }
    }

    fn changed_at(&self, clusters: &[Cluster; 2]) -> Instant {
        let changes = clusters
            .iter()
            .filter_map(|it| it.mirror.changed_at(&self.namespace));
        changes.fold(self.acted_at, Instant::max)
    }

    pub fn is_quiet(&self, clusters: &[Cluster; 2], now: Instant) -> bool {
        self.changed_at(clusters) + QUIET <= now
    }

    /// When it last changed, if it is due to be compared at this moment.
    pub fn due(&self, clusters: &[Cluster; 2], now: Instant) -> Option<Instant> {
        let changed_at = self.changed_at(clusters);
        let is_waiting = |(until, since)| since == changed_at && now < until;
        let is_due = changed_at + QUIET <= now && !self.waiting.is_some_and(is_waiting);
        (is_due && self.outcome.is_none()).then_some(changed_at)
    }

    /// Compares the clusters if they have settled. Both managers have done all that was asked of
    /// them before `caught_up_to`.
    pub fn check(&mut self, clusters: &[Cluster; 2], caught_up_to: Instant) -> Need {
        let Some(changed_at) = self.due(clusters, caught_up_to) else {
            return Need::Time;
        };
        let quiet_for = caught_up_to - changed_at;
        let views = [0, 1].map(|side| {
            let objects = clusters[side].mirror.objects(&self.namespace);
            let before = self.before.as_ref().map(|views| &views[side]);
            View::new(objects, &self.namespace, before)
        });
        let timer = [0, 1].map(|side| timers::longest(&clusters[side], &views[side]));
        let last_look = LAST_LOOK * u32::from(self.to_play.is_empty());
        let timer = timer[0].max(timer[1]).max(last_look);
        let verdict = verdict::judge(&views, &self.played, self.has_chosen_apart);
        self.is_differing = matches!(verdict, Verdict::Different(_));
        let is_nudged = self.nudged_at > clusters[0].mirror.changed_at(&self.namespace);
        let wait = match &verdict {
            Verdict::Alike { .. } | Verdict::Parted(_) | Verdict::ChoseApart => timer,
            Verdict::Different(_) if !is_nudged => NUDGE_AFTER,
            Verdict::Different(_) if timers::is_retrying(&views[0]) => PATIENCE_WITH_RETRIES,
            Verdict::Different(_) => timer.max(PATIENCE),
        };
        if quiet_for < wait {
            self.waiting = Some((changed_at + wait, changed_at));
            return Need::Time;
        }
        self.waiting = None;
        self.last_seen = views.each_ref().map(|it| it.comparable(|_, _| true));
        match verdict {
            Verdict::Alike {
                overlooked,
                has_chosen_apart,
            } => {
                self.overlooked.extend(overlooked);
                self.has_chosen_apart = has_chosen_apart;
                if has_chosen_apart && verdict::has_unlike_nodes(&views[0]) {
                    self.outcome = Some(Outcome::ChoseApart);
                    return Need::Time;
                }
                return self.find_next_step(views);
            }
            Verdict::ChoseApart => self.outcome = Some(Outcome::ChoseApart),
            Verdict::Parted(row) => self.outcome = Some(Outcome::Parted(row)),
            Verdict::Different(_) if !is_nudged => {
                self.nudged_at = Some(Instant::now());
                let [_, upstream] = views;
                return Need::Nudge(upstream);
            }
            Verdict::Different(found) => self.outcome = Some(Outcome::Differed(found)),
        }
        Need::Time
    }

    fn find_next_step(&mut self, views: [View; 2]) -> Need {
        while let Some(step) = self.to_play.front_mut() {
            let is_playable = |step: &Step| {
                let is_fair = !self.has_chosen_apart || verdict::treats_all_alike(step);
                is_fair && play::has_effect(&views[0], step)
            };
            if let Step::Restart(_, meanwhile) = step {
                meanwhile.take_if(|step| !is_playable(step));
            } else if !is_playable(step) {
                self.to_play.pop_front();
                continue;
            }
            return Need::Step(Box::new(views));
        }
        self.outcome = Some(Outcome::Agreed);
        Need::Time
    }

    /// The program that the next step restarts the manager as, if it is such a step.
    pub fn wanted_restart(&self) -> Option<Program> {
        match self.to_play.front()? {
            Step::Restart(program, _) => Some(*program),
            _ => None,
        }
    }

    /// Plays the next step. `restart` is given if the managers are down for one.
    pub async fn step(
        &mut self,
        clusters: &[Cluster; 2],
        views: [View; 2],
        restart: Option<Program>,
    ) {
        let step = match (self.to_play.pop_front().unwrap(), restart) {
            (Step::Restart(_, meanwhile), Some(program)) => Step::Restart(program, meanwhile),
            (step, Some(program)) => Step::Restart(program, Some(Box::new(step))),
            (step, None) => step,
        };
        let (ours, upstream) = futures::join!(
            play::play(&clusters[0], &views[0], &step),
            play::play(&clusters[1], &views[1], &step),
        );
        self.played.push(step);
        self.deletions += views[0].deleted.len();
        self.kinds
            .extend(views[0].objects.by_uid.values().map(|it| it.kind.name));
        self.before = Some(views);
        self.acted_at = Instant::now();
        self.nudged_at = None;
        let [ours, upstream] = [ours.err(), upstream.err()];
        if ours.as_ref().map(Error::code) != upstream.as_ref().map(Error::code) {
            let said = |error: &Option<Error>| json!(error.as_ref().map(Error::to_string));
            self.outcome = Some(Outcome::Differed(vec![Difference {
                path: "the API server's answer".into(),
                ours: said(&ours),
                upstream: said(&upstream),
            }]));
        }
        self.refusals.extend(upstream);
    }

    /// Notes a restart that caught this history while it was waiting.
    pub fn note_restart(&mut self, program: Program) {
        self.played.push(Step::Restart(program, None));
        self.acted_at = Instant::now();
    }
}
