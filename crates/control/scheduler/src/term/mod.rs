//! One term of leadership: a single task that owns all state, and has many writes under way at
//! once.

mod bind;
mod decide;
mod observe;
mod report;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use plimsoll_api::Client;
use plimsoll_model::Uid;
use plimsoll_placement::{Cluster, Hints, Placer, Pod, Question, Reader, Unbound};
use tokio::time::Instant;

use self::bind::{Attempt, Bound};
use self::report::Reporting;
use crate::config::{Served, Settings};
use crate::feeds;
use crate::metrics::{Gauges, Metrics, Phase};
use crate::queue::{Queue, Ticket};
use crate::writer::Writer;

/// Decisions go on for this long at most before the watches are read again.
const SLICE: Duration = Duration::from_millis(10);
const UPDATES_AT_ONCE: usize = 256;

/// The kinds of write, which can't starve each other.
#[derive(Clone, Copy)]
enum Lane {
    /// Bindings, and all that makes room or volumes for them. No pod is decided on while this lane
    /// is full, so a decision is never much older than its binding.
    Placing,
    Reports,
    Events,
}

impl Lane {
    /// Together, with the watches, they fit the streams of one connection.
    fn width(self, placing: usize) -> usize {
        match self {
            Self::Placing => 64,
            Self::Reports => 4,
            // Events wait while pods do, and take over the room that bindings leave.
            Self::Events => 68usize.saturating_sub(placing).clamp(4, 64),
        }
    }
}

/// What to do with the state once a write has ended.
type Sequel<'a> = Box<dyn FnOnce(&mut Term<'a>) + 'a>;

/// A pod of ours that the API shows without a node.
struct Pending<'a> {
    pod: Rc<Pod>,
    unbound: Unbound,
    served: &'a Served,
    queued: Instant,
    stage: Stage,
    /// Failed bindings so far.
    failures: u32,
    reporting: Reporting,
}

enum Stage {
    Gated,
    /// In the queue, ready or parked.
    Queued,
    /// After a failure, until its timer.
    Resting,
    Placed(Box<Attempt>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Resume,
    Report,
}

struct Term<'a> {
    settings: &'a Settings,
    metrics: &'a Metrics,
    writer: &'a Writer,
    cluster: Cluster,
    placer: Placer,
    queue: Queue<Question>,
    tickets: HashMap<Uid, Ticket>,
    /// Boxed, so that the table is cheap to grow.
    pending: HashMap<Ticket, Box<Pending<'a>>>,
    arrivals: u64,
    gated: BTreeSet<Ticket>,
    resting: BTreeSet<Ticket>,
    awaiting_volumes: BTreeSet<Ticket>,
    timers: BTreeSet<(Instant, Ticket, Timer)>,
    unreported: VecDeque<Ticket>,
    unannounced: VecDeque<Bound<'a>>,
    writes: FuturesUnordered<LocalBoxFuture<'a, (Lane, Sequel<'a>)>>,
    under_way: [usize; 3],
}

/// Schedules until it is dropped.
pub(crate) async fn run(client: &Client, settings: &Settings, metrics: &Metrics) {
    metrics.enter(Phase::Syncing);
    let writer = Writer::new(client, settings);
    let mut term = Term::new(settings, metrics, &writer);
    let (lists, feeds) = feeds::sync(feeds::open(client, Reader::default())).await;
    lists.into_iter().for_each(|list| term.observe(list));
    metrics.enter(Phase::Scheduling);
    tracing::info!("scheduling: {} pods are waiting", term.pending.len());
    let mut updates = feeds.ready_chunks(UPDATES_AT_ONCE);
    loop {
        let wake_at = term.advance();
        tokio::select! {
            Some(chunk) = updates.next() => chunk.into_iter().flatten().for_each(|update| term.observe(update)),
            Some((lane, sequel)) = term.writes.next() => {
                term.under_way[lane as usize] -= 1;
                sequel(&mut term);
            }
            () = wait(wake_at) => {}
        }
    }
}

async fn wait(until: Option<Instant>) {
    match until {
        Some(at) if at <= Instant::now() => tokio::task::yield_now().await,
        Some(at) => tokio::time::sleep_until(at).await,
        None => std::future::pending().await,
    }
}

impl<'a> Term<'a> {
    fn new(settings: &'a Settings, metrics: &'a Metrics, writer: &'a Writer) -> Self {
        Self {
            settings,
            metrics,
            writer,
            cluster: Cluster::default(),
            placer: Placer::default(),
            queue: Queue::new(settings.pacing),
            tickets: HashMap::new(),
            pending: HashMap::new(),
            arrivals: 0,
            gated: BTreeSet::new(),
            resting: BTreeSet::new(),
            awaiting_volumes: BTreeSet::new(),
            timers: BTreeSet::new(),
            unreported: VecDeque::new(),
            unannounced: VecDeque::new(),
            writes: FuturesUnordered::new(),
            under_way: [0; 3],
        }
    }

    /// Does all that can be done now, and returns when there will be more.
    fn advance(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(&(_, ticket, timer)) = self.timers.first().filter(|(at, ..)| *at <= now) {
            self.timers.pop_first();
            match timer {
                Timer::Resume => self.resume(ticket),
                Timer::Report => self.unreported.push_back(ticket),
            }
        }
        self.heed_changes(now);
        while self.may_decide() && now.elapsed() < SLICE {
            let Some(ticket) = self.queue.pop() else {
                break;
            };
            self.decide(ticket);
            self.heed_changes(now);
        }
        self.send_reports();
        self.send_events();
        let (active, unschedulable) = self.queue.sizes();
        let (backoff, gated, writes) = (self.resting.len(), self.gated.len(), self.writes.len());
        self.metrics.figures().gauges = Gauges {
            active,
            backoff,
            unschedulable,
            gated,
            writes,
        };
        let more_now = (self.may_decide() && self.queue.has_ready()).then_some(now);
        [
            more_now,
            self.queue.next_alarm(),
            self.timers.first().map(|(at, ..)| *at),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn heed_changes(&mut self, now: Instant) {
        let changes = self.cluster.take_hints();
        self.queue.stir(changes, now);
        if changes.overlap(Hints::STORAGE.and(Hints::NODES)) {
            self.awaiting_volumes
                .clone()
                .into_iter()
                .for_each(|ticket| self.check_volumes(ticket));
        }
    }

    fn may_decide(&self) -> bool {
        self.has_room(Lane::Placing) && self.unannounced.len() < bind::MOST_UNANNOUNCED
    }

    fn has_room(&self, lane: Lane) -> bool {
        self.under_way[lane as usize] < lane.width(self.under_way[Lane::Placing as usize])
    }

    fn write<S: FnOnce(&mut Self) + 'a>(
        &mut self,
        lane: Lane,
        request: impl Future<Output = S> + 'a,
    ) {
        self.under_way[lane as usize] += 1;
        self.writes.push(
            request
                .map(move |sequel| (lane, Box::new(sequel) as Sequel))
                .boxed_local(),
        );
    }

    fn enqueue(&mut self, ticket: Ticket) {
        let Some(pending) = self.pending.get_mut(&ticket) else {
            return;
        };
        pending.stage = Stage::Queued;
        self.gated.remove(&ticket);
        self.resting.remove(&ticket);
        self.queue.push(ticket);
    }
}
