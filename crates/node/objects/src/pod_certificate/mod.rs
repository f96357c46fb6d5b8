//! Keeps the key and the certificate of one `podCertificate` source current.
//!
//! Each source has a task, which makes a key (`key.rs`), has its signer issue a certificate for it
//! (`request.rs`), and does both again when the signer said to. Keys stay in memory, so after a
//! restart the agent asks for new certificates, as kubelet does.

mod key;
mod request;

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PodCertificateProjection;
use plimsoll_api::Client;
use plimsoll_base::{
    Backoff,
    task::{Task, blocking},
};
use plimsoll_node_pod::{PodEvents, after};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep, timeout_at},
};

use self::{
    key::{KeyError, PodKey},
    request::{Answer, Issued, Requester},
};
use crate::certificates_api::{decode_certificates, encode_certificates, encode_pem};

/// A first certificate that comes within this time is waited for, and no failure is reported.
const FIRST_WAIT: Duration = Duration::from_secs(2);
/// A node whose clock is ahead finds each new certificate due at once. This keeps it from asking
/// without a pause.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const MAX_JITTER: SignedDuration = SignedDuration::from_mins(5);
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// Certificates expire by the wall clock, which may jump during a sleep.
const MAX_SLEEP: Duration = Duration::from_secs(300);

/// Making an RSA key takes a core for seconds, so the node makes one at a time.
static RSA_GENERATION: Semaphore = Semaphore::const_new(1);

/// A private key and its certificate chain, both in PEM.
pub struct CredentialBundle {
    pub key: String,
    pub chain: String,
}

/// Why a source has no certificate.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PodCertificateError {
    #[error("credential bundle is not issued yet")]
    Pending,
    #[error("credential bundle is not issued yet: {0}")]
    Request(String),
    #[error("{0}")]
    Refused(String),
    #[error("can't request a certificate: the node has no kubeconfig")]
    NoKubeconfig,
}

type State = Result<Arc<CredentialBundle>, PodCertificateError>;

/// One pod's sources take turns to make their keys and requests. A pod with thousands of them could
/// otherwise use up the node's threads, and its rate of requests to the API server.
#[derive(Clone, Default)]
pub struct PodTurn(Arc<Mutex<()>>);

/// One source's certificate, which is refreshed for as long as this lives.
pub struct PodCertificate {
    state: watch::Receiver<State>,
    wait_until: Instant,
    _task: Option<Task>,
}

impl PodCertificate {
    /// Starts to get a certificate for the pod that `events` is about. `client` is `None` on a
    /// standalone node.
    pub fn start(
        client: Option<&Client>,
        node_name: &str,
        events: PodEvents,
        projection: &PodCertificateProjection,
        turn: &PodTurn,
    ) -> Self {
        let (sender, state) = watch::channel(Err(match client {
            Some(_) => PodCertificateError::Pending,
            None => PodCertificateError::NoKubeconfig,
        }));
        let refresher = client.map(|client| Refresher {
            client: client.clone(),
            node_name: node_name.into(),
            events,
            projection: projection.clone(),
            turn: turn.clone(),
            state: sender,
        });
        Self {
            state,
            wait_until: after(Instant::now(), FIRST_WAIT),
            _task: refresher.map(|refresher| Task::spawn(refresher.run())),
        }
    }

    /// Returns the latest certificate that was issued, even if its refresh is failing.
    pub async fn get(&mut self) -> State {
        let has_outcome = |state: &State| !matches!(state, Err(PodCertificateError::Pending));
        drop(timeout_at(self.wait_until, self.state.wait_for(has_outcome)).await);
        self.state.borrow_and_update().clone()
    }

    /// Waits until [`Self::get`] has something new to return.
    pub async fn changed(&mut self) {
        if self.state.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

struct Refresher {
    client: Client,
    node_name: String,
    events: PodEvents,
    projection: PodCertificateProjection,
    turn: PodTurn,
    state: watch::Sender<State>,
}

impl Refresher {
    async fn run(self) {
        let mut issued = self.obtain().await;
        loop {
            let due = refresh_time(&issued, fastrand::f64());
            sleep(MIN_REFRESH_INTERVAL).await;
            sleep_until(due).await;
            issued = tokio::select! {
                next = self.obtain() => next,
                never = self.warn_of_delay(due, issued.not_after) => never,
            };
        }
    }

    /// Gets a new key certified, and publishes both. After a refusal it never returns, since the
    /// API defines one as final.
    async fn obtain(&self) -> Issued {
        // Boxed, so that the task stays small while it is idle.
        match Box::pin(self.request_until_answered()).await {
            Ok((key, Answer::Issued(issued))) => {
                self.state.send_modify(|state| {
                    *state = Ok(Arc::new(CredentialBundle {
                        key: encode_pem("PRIVATE KEY", &key.private_der),
                        chain: encode_certificates(decode_certificates(&issued.chain)),
                    }));
                });
                return issued;
            }
            Ok((_, Answer::Refused { condition, message })) => self.give_up(condition, message),
            Err(error) => self.give_up("Failed", error.to_string()),
        }
        std::future::pending().await
    }

    async fn request_until_answered(&self) -> Result<(PodKey, Answer), KeyError> {
        let turn = self.turn.0.lock().await;
        let key = generate(self.projection.key_type.clone()).await?;
        drop(turn);
        let requester = Requester {
            client: &self.client,
            node_name: &self.node_name,
            pod: self.events.pod(),
            projection: &self.projection,
        };
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
        loop {
            let error = match requester.request(&key, &self.turn).await {
                Ok(answer) => return Ok((key, answer)),
                Err(error) => error.to_string(),
            };
            if self.state.borrow().is_ok() {
                let message = format!("Can't refresh a pod certificate: {error}");
                self.events.warning("CertificateRefreshFailed", message);
            }
            self.fail(PodCertificateError::Request(error));
            backoff.wait().await;
        }
    }

    fn give_up(&self, reason: &'static str, message: String) {
        self.events.warning(reason, message.clone());
        self.fail(PodCertificateError::Refused(message));
    }

    /// An earlier certificate stays in use, so that the volume's other files are still updated.
    fn fail(&self, error: PodCertificateError) {
        if self.state.borrow().is_err() {
            self.state.send_modify(|state| *state = Err(error));
        }
    }

    /// Warns when a refresh is overdue, and when the certificate expires. It never returns.
    async fn warn_of_delay(&self, due: Timestamp, expiry: Timestamp) -> Issued {
        let warn = |reason, message: &str| self.events.warning(reason, message.to_owned());
        sleep_until(due.checked_add(OVERDUE_AFTER).unwrap_or(due).min(expiry)).await;
        warn(
            "CertificateOverdueForRefresh",
            "PodCertificate refresh overdue",
        );
        sleep_until(expiry).await;
        warn("CertificateExpired", "PodCertificate expired");
        std::future::pending().await
    }
}

async fn generate(key_type: String) -> Result<PodKey, KeyError> {
    let permit = if key_type.starts_with("RSA") {
        RSA_GENERATION.acquire().await.ok()
    } else {
        None
    };
    blocking(move || {
        // The thread holds the permit, since it goes on if the pod is deleted.
        let _permit = permit;
        PodKey::generate(&key_type)
    })
    .await
}

/// Returns when to refresh a certificate. `chance` is from 0 to 1, and spreads the requests of pods
/// that started together, over a small part of the time that the signer left for the refresh.
fn refresh_time(issued: &Issued, chance: f64) -> Timestamp {
    let due = issued.begin_refresh_at;
    let spread = due.duration_until(issued.not_after).div_f64(100.0);
    let jitter = spread.clamp(SignedDuration::ZERO, MAX_JITTER);
    due.checked_add(jitter.mul_f64(chance)).unwrap_or(due)
}

async fn sleep_until(time: Timestamp) {
    while let Ok(remaining) = Duration::try_from(Timestamp::now().duration_until(time)) {
        sleep(remaining.min(MAX_SLEEP)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refresh_comes_soon_after_the_time_that_the_signer_gave() {
        let refresh = |not_after, chance| {
            let issued = Issued {
                chain: String::new(),
                begin_refresh_at: Timestamp::from_second(1000).unwrap(),
                not_after: Timestamp::from_second(not_after).unwrap(),
            };
            refresh_time(&issued, chance).as_second()
        };
        assert_eq!(refresh(1600, 0.0), 1000);
        assert_eq!(refresh(1600, 1.0), 1006);
        assert_eq!(refresh(9_000_000, 1.0), 1300);
        assert_eq!(refresh(0, 1.0), 1000);
    }
}
