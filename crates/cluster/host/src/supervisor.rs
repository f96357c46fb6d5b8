//! Keeping child processes running: start, stop, and restart with back-off.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::layout::Layout;
use crate::parts::{Part, Program};
use crate::restarts::Journal;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A part that ran for this long was healthy, so its next restart is prompt again.
const STABLE_AFTER: Duration = Duration::from_secs(5);
pub const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Launch {
    pub program: Program,
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Restarting,
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    pub state: State,
    pub program: Program,
    pub pid: Option<u32>,
    /// How often it has ended without being asked to.
    pub restarts: u32,
    pub last_exit: Option<String>,
}

pub struct Supervisor {
    slots: BTreeMap<Part, Slot>,
    pub journal: Arc<Journal>,
}

struct Slot {
    log: PathBuf,
    status: watch::Sender<PartStatus>,
    /// Held throughout a start or a stop, so that two of one part never run at once.
    keeper: Mutex<Option<Keeper>>,
}

struct Keeper {
    /// Takes the time that the process has between SIGTERM and SIGKILL.
    stop: oneshot::Sender<Duration>,
    task: JoinHandle<()>,
}

/// One start of a part, through which its failure can be awaited.
pub struct Started {
    part: Part,
    status: watch::Receiver<PartStatus>,
    restarts: u32,
    log: PathBuf,
    log_offset: u64,
    /// What it is started with again, if it ends.
    pub launch: watch::Sender<Launch>,
}

impl Supervisor {
    /// Every part is stopped at first.
    pub fn new(layout: &Layout, parts: &[Part], program: impl Fn(Part) -> Program) -> Self {
        let slot = |&part| {
            let status = PartStatus {
                state: State::Stopped,
                program: program(part),
                pid: None,
                restarts: 0,
                last_exit: None,
            };
            (
                part,
                Slot {
                    log: layout.log(part),
                    status: watch::Sender::new(status),
                    keeper: Mutex::default(),
                },
            )
        };
        Self {
            slots: parts.iter().map(slot).collect(),
            journal: Arc::new(Journal::open(layout)),
        }
    }

    pub fn status(&self) -> BTreeMap<Part, PartStatus> {
        self.slots
            .iter()
            .map(|(&part, slot)| (part, slot.status.borrow().clone()))
            .collect()
    }

    /// The one that it last ran with.
    pub fn program(&self, part: Part) -> Result<Program> {
        Ok(self.slot(part)?.status.borrow().program)
    }

    fn slot(&self, part: Part) -> Result<&Slot> {
        self.slots
            .get(&part)
            .with_context(|| format!("a worker runs no {part}"))
    }

    pub async fn start(&self, part: Part, launch: Launch) -> Result<Started> {
        self.start_after(part, launch, async {}).await
    }

    /// Starts a part after `preparation`, during which no one else can start it.
    pub async fn start_after(
        &self,
        part: Part,
        launch: Launch,
        preparation: impl Future<Output = ()>,
    ) -> Result<Started> {
        let slot = self.slot(part)?;
        let mut keeper = slot.keeper.lock().await;
        ensure!(keeper.is_none(), "{part} is already running");
        preparation.await;
        self.begin(part, launch, &mut keeper)
    }

    /// Stops a running part and starts it with another command, with no one else's stop or start
    /// between the two.
    pub async fn replace(&self, part: Part, launch: Launch) -> Result<()> {
        let mut keeper = self.slot(part)?.keeper.lock().await;
        keeper
            .take()
            .with_context(|| format!("{part} is stopped"))?
            .end(GRACE)
            .await?;
        self.begin(part, launch, &mut keeper).map(drop)
    }

    fn begin(&self, part: Part, launch: Launch, keeper: &mut Option<Keeper>) -> Result<Started> {
        let slot = self.slot(part)?;
        let log = OpenOptions::new().create(true).append(true).open(&slot.log);
        let log = log.with_context(|| format!("cannot open {}", slot.log.display()))?;
        let (log_offset, restarts) = (log.metadata()?.len(), slot.status.borrow().restarts);
        let child = spawn(&launch, &log, &slot.status)?;
        let (stop, stopped) = oneshot::channel();
        let (journal, path) = (self.journal.clone(), slot.log.clone());
        let on_exit = move |how: &str| {
            let last = log_tail(&path, log_offset)
                .lines()
                .next_back()
                .map(|line| format!("{:.300}", line.trim()));
            let last = last
                .map(|line| format!(". Its last line: {line}"))
                .unwrap_or_default();
            journal.record(part, &format!("it ended ({how}){last}"));
        };
        let launch = watch::Sender::new(launch);
        let task = tokio::spawn(keep(
            child,
            launch.subscribe(),
            log,
            slot.status.clone(),
            stopped,
            on_exit,
        ));
        *keeper = Some(Keeper { stop, task });
        Ok(Started {
            part,
            status: slot.status.subscribe(),
            restarts,
            log: slot.log.clone(),
            log_offset,
            launch,
        })
    }

    /// Signals only the part's own process: containerd's shims, and so the containers, live on.
    pub async fn stop(&self, part: Part, grace: Duration) -> Result<()> {
        let mut keeper = self.slot(part)?.keeper.lock().await;
        if let Some(keeper) = keeper.take() {
            keeper.end(grace).await?;
        }
        Ok(())
    }
}

impl Keeper {
    async fn end(self, grace: Duration) -> Result<()> {
        let _ = self.stop.send(grace);
        Ok(self.task.await?)
    }
}

impl Started {
    /// Waits until the part ends, and gives its last words.
    pub async fn failure(mut self) -> anyhow::Error {
        let ended = self
            .status
            .wait_for(|status| status.restarts != self.restarts || status.state == State::Stopped);
        let how = ended
            .await
            .ok()
            .filter(|status| status.restarts != self.restarts)
            .and_then(|s| s.last_exit.clone());
        let how = how.unwrap_or_else(|| "it was stopped".into());
        anyhow!(
            "{} failed to start ({how}). Its log ends:\n{}",
            self.part,
            log_tail(&self.log, self.log_offset)
        )
    }
}

fn spawn(launch: &Launch, log: &File, status: &watch::Sender<PartStatus>) -> Result<Child> {
    let mut command = Command::new(&launch.path);
    command
        .args(&launch.args)
        .env_clear()
        .envs(launch.env.iter().cloned());
    // In a process group of its own, so that Ctrl-C at the terminal doesn't reach it.
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .process_group(0);
    // A part that outlived us would hold its ports against our successor's. Its own children don't
    // inherit this.
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let child = command
        .spawn()
        .with_context(|| format!("cannot run {}", launch.path.display()))?;
    status.send_modify(|status| {
        (status.state, status.pid, status.program) = (State::Running, child.id(), launch.program)
    });
    Ok(child)
}

async fn keep(
    first: Child,
    launch: watch::Receiver<Launch>,
    mut log: File,
    status: watch::Sender<PartStatus>,
    mut stop: oneshot::Receiver<Duration>,
    on_exit: impl Fn(&str),
) {
    let (mut spawned, mut delay) = (Ok(first), Duration::ZERO);
    loop {
        let began = Instant::now();
        let how = match spawned {
            Ok(mut child) => tokio::select! {
                exit = child.wait() => exit.map_or_else(|error| error.to_string(), |exit| exit.to_string()),
                grace = &mut stop => break end(child, grace.unwrap_or_default()).await,
            },
            Err(error) => format!("{error:#}"),
        };
        delay = next_delay(delay, began.elapsed());
        on_exit(&how);
        let _ = writeln!(log, "plimsoll: the process ended ({how})");
        status.send_modify(|status| {
            (status.state, status.pid, status.last_exit) = (State::Restarting, None, Some(how));
            status.restarts += 1;
        });
        if timeout(delay, &mut stop).await.is_ok() {
            break;
        }
        spawned = spawn(&launch.borrow(), &log, &status);
    }
    status.send_modify(|status| (status.state, status.pid) = (State::Stopped, None));
}

async fn end(mut child: Child, grace: Duration) {
    if let Some(pid) = child
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .filter(|_| !grace.is_zero())
    {
        let _ = kill_process(pid, Signal::TERM);
        tokio::select! {
            _ = child.wait() => return,
            () = sleep(grace) => {}
        }
    }
    let _ = child.kill().await;
}

fn next_delay(last: Duration, ran_for: Duration) -> Duration {
    if ran_for >= STABLE_AFTER {
        FIRST_DELAY
    } else {
        (last * 2).clamp(FIRST_DELAY, LONGEST_DELAY)
    }
}

/// The last lines of a log, from `offset` on, indented.
pub fn log_tail(path: &Path, offset: u64) -> String {
    let mut end = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(
            offset.max(file.metadata()?.len().saturating_sub(8192)),
        ))?;
        file.read_to_end(&mut end)
    });
    let text = String::from_utf8_lossy(&end);
    let lines: Vec<_> = text.lines().map(|line| format!("  {line}")).collect();
    lines[lines.len().saturating_sub(15)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supervisor(folder: &Path) -> Supervisor {
        std::fs::create_dir(folder.join("logs")).unwrap();
        Supervisor::new(
            &Layout::throwaway(folder.to_str().unwrap().into()),
            &[Part::Dns],
            Part::default_program,
        )
    }

    fn script(text: &str) -> Launch {
        Launch {
            program: Program::Ours,
            path: "/bin/sh".into(),
            args: vec!["-c".into(), text.into()],
            env: vec![],
        }
    }

    #[test]
    fn the_delay_doubles_to_a_cap_and_a_healthy_run_resets_it() {
        let delays = std::iter::successors(Some(Duration::ZERO), |&last| {
            Some(next_delay(last, Duration::ZERO))
        });
        let delays: Vec<_> = delays
            .skip(1)
            .take(9)
            .map(|delay| delay.as_millis())
            .collect();
        assert_eq!(
            delays,
            [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]
        );
        assert_eq!(next_delay(LONGEST_DELAY, STABLE_AFTER), FIRST_DELAY);
    }

    #[tokio::test]
    async fn a_failure_shows_only_this_starts_output_and_the_part_is_retried() {
        let folder = tempfile::tempdir().unwrap();
        let supervisor = supervisor(folder.path());
        std::fs::write(folder.path().join("logs/dns.log"), "an earlier run\n").unwrap();
        let started = supervisor
            .start(Part::Dns, script("echo bad flag >&2; exit 3"))
            .await
            .unwrap();
        let mut status = started.status.clone();
        let error = started.failure().await.to_string();
        assert!(
            error.contains("dns failed to start (exit status: 3)") && error.contains("bad flag"),
            "{error}"
        );
        assert!(!error.contains("earlier"), "{error}");
        status
            .wait_for(|status| status.restarts >= 2)
            .await
            .unwrap();
        supervisor.stop(Part::Dns, GRACE).await.unwrap();
        assert_eq!(supervisor.status()[&Part::Dns].state, State::Stopped);
        assert_eq!(
            supervisor.journal.entries()[0].reason,
            "it ended (exit status: 3). Its last line: bad flag"
        );
    }

    #[tokio::test]
    async fn a_part_that_ignores_sigterm_is_killed_and_none_runs_twice() {
        let folder = tempfile::tempdir().unwrap();
        let supervisor = supervisor(folder.path());
        let stubborn = || script("trap '' TERM; echo deaf; exec /bin/sleep 600");
        let started = supervisor.start(Part::Dns, stubborn()).await.unwrap();
        assert!(supervisor.start(Part::Dns, stubborn()).await.is_err());
        crate::util::until(|| async { log_tail(&started.log, 0).contains("deaf") }).await;
        let pid = supervisor.status()[&Part::Dns].pid.unwrap();
        supervisor
            .stop(Part::Dns, Duration::from_millis(20))
            .await
            .unwrap();
        assert!(!Path::new(&format!("/proc/{pid}")).exists());
    }
}
