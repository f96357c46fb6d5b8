//! Moves running containers to the CPUs and NUMA nodes that the ledger gives them.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use plimsoll_base::Backoff;
use plimsoll_cri::{found, v1::LinuxContainerResources};
use plimsoll_node_host::affinity;
use tokio::{net::UnixStream, time::timeout};

use super::book::{Place, Seat};
use crate::context::Context;

const AT_ONCE: usize = 4;
/// One container that hangs holds up the next round for this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once containers can be started, and goes on in the background.
pub async fn keep(context: Arc<Context>) {
    if context.settings.pinning.static_cpus {
        let (context, mut health) = (context.clone(), context.health.clone());
        unbind_runtime(&context).await;
        tokio::spawn(async move {
            while health.changed().await.is_ok() {
                unbind_runtime(&context).await;
            }
        });
    }
    tokio::spawn(async move {
        let (mut book, mut pauses) = (context.pins.book.subscribe(), Backoff::default());
        loop {
            book.mark_unchanged();
            let mut moves = Vec::new();
            context.pins.book.send_if_modified(|book| {
                moves = book.begin_moves();
                false
            });
            let outcomes = stream::iter(moves)
                .map(|(seat, to)| shift(context.clone(), seat, to))
                .buffer_unordered(AT_ONCE);
            if Box::pin(outcomes.fold(true, async |all, one| all && one)).await {
                pauses.reset();
                let _ = book.changed().await;
            } else {
                let _ = timeout(pauses.step(), book.changed()).await;
            }
        }
    });
}

/// What takes a container to a place. The runtime leaves alone what is zero or empty.
pub(super) fn update(seat: &Seat, to: &Place) -> LinuxContainerResources {
    let cpu_quota = match (seat.place.unlimited, to.unlimited) {
        (_, true) => -1,
        (true, false) => seat.quota,
        (false, false) => 0,
    };
    LinuxContainerResources {
        cpuset_cpus: to.cpus.to_string(),
        cpuset_mems: to.mems.to_string(),
        cpu_quota,
        ..Default::default()
    }
}

async fn shift(context: Arc<Context>, seat: Seat, to: Place) -> bool {
    let mut linux = update(&seat, &to);
    // The quota that it seems to lack may be one that we don't know of.
    if to.unlimited && !context.pins.is_pinned(&seat.uid, &seat.container) {
        linux.cpu_quota = 0;
    }
    let id = seat.id.as_deref().unwrap_or_default();
    let answer = timeout(
        PATIENCE,
        context.runtime.update_container_resources(id, linux),
    )
    .await;
    match answer
        .map_err(|_| "no answer".into())
        .and_then(|answer| found(answer).map_err(|error| error.to_string()))
    {
        Ok(exists) => context.pins.edit(|book| {
            book.vacate(|other| exists.is_none() && other.id == seat.id);
            if let Some(seat) = book.seats.iter_mut().find(|other| other.id == seat.id) {
                (seat.place, seat.sure) = (to, true);
            }
            true
        }),
        Err(cause) => {
            tracing::warn!(
                "can't move container {} of pod {} to the CPUs {}: {cause}",
                seat.container,
                seat.uid,
                to.cpus
            );
            false
        }
    }
}

/// Since Linux 6.2 a container inherits the runtime's affinity, unless runc is new enough to reset
/// it. Where systemd starts its services on the reserved CPUs, the shared containers would all run
/// there.
async fn unbind_runtime(context: &Context) {
    let endpoint = &context.settings.container_runtime_endpoint;
    let stream = UnixStream::connect(endpoint.strip_prefix("unix://").unwrap_or(endpoint)).await;
    // A socket that systemd made names systemd.
    let process = stream
        .and_then(|stream| stream.peer_cred())
        .ok()
        .and_then(|peer| peer.pid())
        .filter(|pid| *pid > 1);
    if let Some(Err(error)) =
        process.map(|pid| affinity::set(pid, &context.pins.ledger.borrow().machine.cpus()))
    {
        tracing::warn!("containers may inherit the runtime's CPU affinity: {error}");
    }
}
