//! The writes that are in flight. Each kind has a limit of its own, so none can starve another.

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

const MAX_BINDINGS: usize = 64;
const MAX_STATUS_WRITES: usize = 4;
/// Events always have this many writes, and take over those that bindings leave unused.
const MIN_EVENT_WRITES: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum WriteKind {
    /// Bindings, and the preemptions and volume bindings that prepare them. No pod is scheduled
    /// while these are at their limit, so a decision is never much older than its binding.
    Binding,
    /// The condition and the event of a pod that can't be scheduled.
    Status,
    /// Scheduled events.
    Event,
}

/// What to do with the scheduler's state once a write has ended.
type Completion<'a, State> = Box<dyn FnOnce(&mut State) + 'a>;

/// With the watches, all these writes fit within the streams of one HTTP/2 connection.
pub(super) struct InFlightWrites<'a, State> {
    futures: FuturesUnordered<LocalBoxFuture<'a, (WriteKind, Completion<'a, State>)>>,
    /// The number of writes of each kind.
    counts: [usize; 3],
}

impl<'a, State> InFlightWrites<'a, State> {
    pub fn new() -> Self {
        Self {
            futures: FuturesUnordered::new(),
            counts: [0; 3],
        }
    }

    pub fn len(&self) -> usize {
        self.futures.len()
    }

    /// Whether another write of this kind may start.
    pub fn has_capacity(&self, kind: WriteKind) -> bool {
        let limit = match kind {
            WriteKind::Binding => MAX_BINDINGS,
            WriteKind::Status => MAX_STATUS_WRITES,
            WriteKind::Event => (MAX_BINDINGS + MIN_EVENT_WRITES)
                .saturating_sub(self.counts[WriteKind::Binding as usize])
                .clamp(MIN_EVENT_WRITES, MAX_BINDINGS),
        };
        self.counts[kind as usize] < limit
    }

    /// Starts a write. It can't borrow the state, so it returns a closure that takes in its
    /// outcome.
    pub fn start<F: FnOnce(&mut State) + 'a>(
        &mut self,
        kind: WriteKind,
        write: impl Future<Output = F> + 'a,
    ) {
        self.counts[kind as usize] += 1;
        let write = write.map(move |completion| (kind, Box::new(completion) as Completion<State>));
        self.futures.push(write.boxed_local());
    }

    /// Waits for a write to end. Returns `None` at once if there are none.
    pub async fn next(&mut self) -> Option<Completion<'a, State>> {
        let (kind, completion) = self.futures.next().await?;
        self.counts[kind as usize] -= 1;
        Some(completion)
    }
}
