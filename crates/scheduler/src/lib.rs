//! The scheduler: it watches the API, asks `plimsoll-placement` where pods should go, and writes the answers back.

mod args;
mod config;
mod feeds;
mod metrics;
mod queue;
mod term;
pub mod why;
mod writer;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::leader::Seat;
use plimsoll_api::{Client, Options};
use tokio::signal::unix::{SignalKind, signal};

pub use self::args::Args;
use self::config::Settings;
use self::metrics::{Metrics, Phase};

const PORT: u16 = 10259;
/// With many writes under way, the scheduler dozes this long before it looks for answers, and so takes them in by the
/// dozen. Waking for each would cost more than all its other work.
const DOZE: Duration = Duration::from_millis(4);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] plimsoll_config::Error),
    #[error(transparent)]
    Api(#[from] plimsoll_api::Error),
    #[error(transparent)]
    Port(#[from] Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Runtime(#[from] std::io::Error),
}

pub fn run(args: Args) -> ExitCode {
    exit("scheduler", start(&args))
}

fn exit(command: &str, result: Result<(), impl std::fmt::Display>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("plimsoll {command}: {error}");
    ExitCode::FAILURE
}

fn start(args: &Args) -> Result<(), Error> {
    let settings = config::load(args)?;
    let _log = plimsoll_api::logging::start(args.v);
    settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let metrics = Arc::new(Metrics::new(&settings));
    let load = metrics.clone();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().on_thread_park(move || {
        if load.is_busy() {
            std::thread::sleep(DOZE);
        }
    });
    builder.build()?.block_on(Box::pin(serve(args, &settings, metrics)))
}

async fn serve(args: &Args, settings: &Settings, metrics: Arc<Metrics>) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let options = Options { qps: settings.qps, burst: settings.burst, ..Options::default() };
    let client = match &args.master {
        Some(url) => Client::connect_to(url, settings.kubeconfig.as_deref(), options).await?,
        None => Client::connect(settings.kubeconfig.as_deref(), options).await?,
    };
    plimsoll_serving::component::serve(&args.port, PORT, metrics.clone()).await?;
    let seat = settings.election.clone().map(|election| Seat::take(&client, election)).transpose()?;
    // Each term starts from a fresh list, so a follower holds no cache, and a leader none that is stale.
    let term = || Box::pin(term::run(&client, settings, &metrics));
    let work = async {
        let Some(seat) = &seat else { return term().await };
        seat.settled().await;
        loop {
            metrics.enter(Phase::Following);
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
