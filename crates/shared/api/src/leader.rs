//! Leader election on a Lease, by upstream's rules, so that our programs and upstream's can stand
//! in one election.

use std::{pin::pin, task::Poll, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};

use crate::{Client, Error, escape};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    /// How long the others wait after the last renewal that they saw.
    pub lease_duration: Duration,
    /// How long the leader goes on after its last renewal began. It must be the shorter of the two.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// With upstream's times.
    pub fn named(name: &str) -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        Self {
            namespace: "kube-system".into(),
            name: name.into(),
            lease_duration,
            renew_deadline,
            retry_period,
        }
    }
}

/// Runs a new `term` each time this process comes to lead, or without an election one for good,
/// until SIGTERM or SIGINT. Each term starts from fresh lists, so a follower holds no cache, and a
/// leader none that is stale.
pub async fn serve<T: Future<Output = ()>>(
    client: &Client,
    election: Option<Election>,
    on_following: impl Fn(),
    term: impl Fn() -> T,
) -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let seat = election
        .map(|election| Seat::take(client, election))
        .transpose()?;
    let work = async {
        let Some(seat) = &seat else {
            return term().await;
        };
        seat.settled().await;
        loop {
            on_following();
            seat.lead(term()).await;
            tracing::warn!("no longer leading: the Lease wasn't renewed in time");
        }
    };
    tokio::select! {
        () = work => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if let Some(seat) = seat {
        seat.resign().await;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    Unknown,
    Following,
    /// A term ends with any gap in the leadership, since another may have led in between.
    Leading {
        term: u64,
        until: Instant,
    },
}

/// This process's part in an election.
struct Seat {
    standing: watch::Receiver<Standing>,
    resign: oneshot::Sender<()>,
}

impl Seat {
    /// Campaigns on a thread and a connection of its own, so that no load on the caller's can
    /// starve it.
    fn take(client: &Client, election: Election) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let ((report, standing), (resign, resigned)) =
            (watch::channel(Standing::Unknown), oneshot::channel());
        let unique = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        let identity = format!(
            "{}_{unique:016x}",
            rustix::system::uname().nodename().to_string_lossy()
        );
        let mut candidate = Candidate {
            client: client.priority(),
            election,
            identity,
            seen: None,
            terms: 0,
            report,
        };
        std::thread::Builder::new()
            .name("election".into())
            .spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        () = candidate.campaign() => {}
                        _ = resigned => {}
                    }
                    let _ = timeout(RELEASE_TIMEOUT, candidate.release()).await;
                });
            })?;
        Ok(Self { standing, resign })
    }

    /// Returns once this process leads, or knows that another does.
    async fn settled(&self) {
        let _ = self
            .standing
            .clone()
            .wait_for(|standing| *standing != Standing::Unknown)
            .await;
    }

    /// Waits for a term, and runs `work` until that ends. `work` is never polled past the renew
    /// deadline, not even after the process was frozen, so it starts no write that could come after
    /// another leader's.
    async fn lead(&self, work: impl Future<Output = ()>) {
        let deadline = |of: u64| match *self.standing.borrow() {
            Standing::Leading { term, until } if term == of && Instant::now() < until => {
                Some(until)
            }
            _ => None,
        };
        let mut changes = self.standing.clone();
        let current = |standing: &Standing| matches!(standing, Standing::Leading { until, .. } if Instant::now() < *until);
        let Ok(Standing::Leading { term, .. }) =
            changes.wait_for(current).await.map(|standing| *standing)
        else {
            return std::future::pending().await;
        };
        let ended = async {
            while let Some(until) = deadline(term) {
                if let Ok(Err(_)) = tokio::time::timeout_at(until, changes.changed()).await {
                    return;
                }
            }
        };
        let mut work = pin!(work);
        let fenced = std::future::poll_fn(|context| match deadline(term) {
            Some(_) => work.as_mut().poll(context),
            None => Poll::Ready(()),
        });
        tokio::select! {
            () = ended => {}
            () = fenced => {}
        }
    }

    /// Hands the Lease back, so that the next leader needn't wait for it to run out.
    async fn resign(mut self) {
        drop(self.resign);
        while self.standing.changed().await.is_ok() {}
    }
}

struct Candidate {
    client: Client,
    election: Election,
    identity: String,
    /// The Lease, and when it was first seen like this. Only our own clock decides when it has run
    /// out.
    seen: Option<(Value, Instant)>,
    terms: u64,
    report: watch::Sender<Standing>,
}

impl Candidate {
    async fn campaign(&mut self) {
        let Election {
            renew_deadline,
            retry_period,
            ..
        } = self.election;
        loop {
            let began = Instant::now();
            // Short enough to leave time for another try, on a new connection.
            let outcome = timeout(renew_deadline / 3, self.claim()).await;
            let before = *self.report.borrow();
            match outcome.unwrap_or_else(|_| Err(Error::Unreachable("no answer in time".into()))) {
                Ok(true) => {
                    if !matches!(before, Standing::Leading { until, .. } if Instant::now() < until)
                    {
                        self.terms += 1;
                        tracing::info!("leading as {}", self.identity);
                    }
                    self.report.send_replace(Standing::Leading {
                        term: self.terms,
                        until: began + renew_deadline,
                    });
                }
                Ok(false) if before == Standing::Following => {}
                Ok(false) => {
                    tracing::info!("following {}", self.holder());
                    self.report.send_replace(Standing::Following);
                }
                // Another candidate was quicker, or a write of ours that seemed lost had arrived.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    tracing::warn!(
                        "can't claim the Lease {}/{}: {error}",
                        self.election.namespace,
                        self.election.name
                    );
                    self.client.reconnect().await;
                }
            }
            // A follower tries as soon as the Lease runs out, not at the next turn after that.
            let runs_out = self
                .time_left()
                .filter(|_| *self.report.borrow() == Standing::Following);
            sleep(
                retry_period
                    .saturating_sub(began.elapsed())
                    .min(runs_out.unwrap_or(Duration::MAX)),
            )
            .await;
        }
    }

    /// Whether the Lease is ours now.
    async fn claim(&mut self) -> Result<bool, Error> {
        let leads = matches!(*self.report.borrow(), Standing::Leading { until, .. } if Instant::now() < until);
        if leads && self.holder() == self.identity {
            match self.write().await {
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                done => return done.map(|()| true),
            }
        }
        let found: Option<Value> = self.client.get_opt(&self.path()).await?;
        match (found, &mut self.seen) {
            (Some(lease), Some((known, _))) if lease["spec"] == known["spec"] => *known = lease,
            (Some(lease), seen) => *seen = Some((lease, Instant::now())),
            // Its holder doesn't know yet that it was deleted, so it must run out first.
            (None, Some((known, _))) => known["metadata"] = json!({"name": self.election.name}),
            (None, None) => {}
        }
        if self.time_left().is_some() && !["", &self.identity].contains(&self.holder()) {
            return Ok(false);
        }
        self.write().await.map(|()| true)
    }

    async fn write(&mut self) -> Result<(), Error> {
        let now = format!("{:.6}", Timestamp::now());
        let new = || json!({"metadata": {"name": self.election.name}});
        let mut lease = self
            .seen
            .as_ref()
            .map_or_else(new, |(lease, _)| lease.clone());
        let spec = &mut lease["spec"];
        if self.holder() != self.identity {
            spec["holderIdentity"] = json!(self.identity);
            spec["acquireTime"] = json!(now);
            spec["leaseTransitions"] = json!(
                spec["leaseTransitions"]
                    .as_u64()
                    .map_or(0, |count| count + 1)
            );
        }
        spec["renewTime"] = json!(now);
        spec["leaseDurationSeconds"] =
            json!(self.election.lease_duration.as_secs_f64().ceil() as u64);
        let written = match lease["metadata"]["resourceVersion"].is_string() {
            true => self.client.put(&self.path(), &lease).await?,
            false => self.client.post(&self.collection(), &lease).await?,
        };
        self.seen = Some((written, Instant::now()));
        Ok(())
    }

    async fn release(&mut self) -> Result<Value, Error> {
        let mut lease: Value = self.client.get(&self.path()).await?;
        if lease["spec"]["holderIdentity"] != self.identity {
            return Ok(lease);
        }
        lease["spec"]["holderIdentity"] = json!("");
        self.client.put(&self.path(), &lease).await
    }

    /// `None` once the Lease has run out.
    fn time_left(&self) -> Option<Duration> {
        let (lease, since) = self.seen.as_ref()?;
        let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64()?);
        duration.checked_sub(since.elapsed())
    }

    fn holder(&self) -> &str {
        self.seen
            .as_ref()
            .and_then(|(lease, _)| lease["spec"]["holderIdentity"].as_str())
            .unwrap_or_default()
    }

    fn collection(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            escape(&self.election.namespace)
        )
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), escape(&self.election.name))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_stops_at_the_deadline_of_the_last_renewal() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let (report, standing) = watch::channel(Standing::Leading {
            term: 1,
            until: start + second * 10,
        });
        let seat = Seat {
            standing,
            resign: oneshot::channel().0,
        };
        let last_write = Cell::new(Duration::ZERO);
        let work = async {
            loop {
                last_write.set(start.elapsed());
                sleep(second).await;
            }
        };
        let renewal = async {
            sleep(second * 4).await;
            report.send_replace(Standing::Leading {
                term: 1,
                until: start + second * 14,
            });
        };
        tokio::join!(seat.lead(work), renewal);
        assert_eq!(
            (last_write.get(), start.elapsed()),
            (second * 13, second * 14)
        );
    }
}
