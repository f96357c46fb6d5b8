//! Keeping the parts running: starting and stopping them, and restarting one that exits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use plimsoll_base::Backoff;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{PartCommand, RestartLog};
use crate::config::{FolderLayout, Part, Program};
use crate::util::log_tail;

const RESTART_BACKOFF: Backoff =
    Backoff::without_jitter(Duration::from_millis(100), Duration::from_secs(10));
/// A part that ran for this long was healthy, so its back-off starts over.
const STABLE_AFTER: Duration = Duration::from_secs(5);
/// The time that a process gets between SIGTERM and SIGKILL.
pub const STOP_GRACE: Duration = Duration::from_secs(5);

/// Whether a part has a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PartState {
    /// Its process exists.
    Running,
    /// It has exited, and is waiting out its back-off.
    Restarting,
    /// It was stopped on purpose, or hasn't been started.
    Stopped,
}

/// A part, as `status` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    /// Whether it has a process.
    pub state: PartState,
    /// The program that it last ran with.
    pub program: Program,
    /// Its process, in the host's PID namespace.
    pub pid: Option<u32>,
    /// How often it has exited without being asked to.
    pub restarts: u32,
    /// How it last did so.
    pub last_exit: Option<String>,
}

/// Runs a node's parts as child processes.
pub struct Supervisor {
    parts: BTreeMap<Part, Supervised>,
    pub restart_log: Arc<RestartLog>,
}

struct Supervised {
    log: PathBuf,
    status: watch::Sender<PartStatus>,
    /// It is `None` while the part is stopped. The lock is held throughout a start or a stop, so
    /// that a part never has two processes.
    task: Mutex<Option<PartTask>>,
}

/// The task that runs a [`Monitor`].
struct PartTask {
    /// Send the time that the process gets between SIGTERM and SIGKILL.
    stop: oneshot::Sender<Duration>,
    handle: JoinHandle<()>,
}

/// A handle to one start of a part.
pub struct StartedPart {
    part: Part,
    status: watch::Receiver<PartStatus>,
    restarts: u32,
    log: PathBuf,
    log_offset: u64,
    /// The command with which the part is restarted if it exits.
    pub command: watch::Sender<PartCommand>,
}

/// Owns one part's process, and restarts it until it is told to stop.
struct Monitor {
    part: Part,
    command: watch::Receiver<PartCommand>,
    status: watch::Sender<PartStatus>,
    log: File,
    log_path: PathBuf,
    /// The size that the log had at this start. What comes before is from earlier runs.
    log_offset: u64,
    restart_log: Arc<RestartLog>,
}

impl Supervisor {
    /// Every part is stopped at first.
    pub fn new(layout: &FolderLayout, parts: &[Part], program: impl Fn(Part) -> Program) -> Self {
        let supervised = |part| Supervised {
            log: layout.log(part),
            status: watch::Sender::new(PartStatus {
                state: PartState::Stopped,
                program: program(part),
                pid: None,
                restarts: 0,
                last_exit: None,
            }),
            task: Mutex::default(),
        };
        Self {
            parts: parts.iter().map(|&part| (part, supervised(part))).collect(),
            restart_log: Arc::new(RestartLog::open(layout)),
        }
    }

    pub fn status(&self) -> BTreeMap<Part, PartStatus> {
        self.parts
            .iter()
            .map(|(&part, supervised)| (part, supervised.status.borrow().clone()))
            .collect()
    }

    /// The program that a part last ran with.
    pub fn program(&self, part: Part) -> Result<Program> {
        Ok(self.get(part)?.status.borrow().program)
    }

    fn get(&self, part: Part) -> Result<&Supervised> {
        self.parts
            .get(&part)
            .with_context(|| format!("a worker runs no {part}"))
    }

    /// Starts a part that is stopped.
    pub async fn start(&self, part: Part, command: PartCommand) -> Result<StartedPart> {
        self.start_after(part, command, async {}).await
    }

    /// Starts a part after `preparation`, during which no one else can start it.
    pub async fn start_after(
        &self,
        part: Part,
        command: PartCommand,
        preparation: impl Future<Output = ()>,
    ) -> Result<StartedPart> {
        let mut task = self.get(part)?.task.lock().await;
        ensure!(task.is_none(), "{part} is already running");
        preparation.await;
        self.start_locked(part, command, &mut task).await
    }

    /// Stops a running part and starts it with another command. No one else can start or stop it in
    /// between.
    pub async fn replace(&self, part: Part, command: PartCommand) -> Result<()> {
        let mut task = self.get(part)?.task.lock().await;
        let running = task.take().with_context(|| format!("{part} is stopped"))?;
        running.stop(STOP_GRACE).await?;
        self.start_locked(part, command, &mut task).await.map(drop)
    }

    async fn start_locked(
        &self,
        part: Part,
        command: PartCommand,
        task: &mut Option<PartTask>,
    ) -> Result<StartedPart> {
        let Supervised {
            log: log_path,
            status,
            ..
        } = self.get(part)?;
        let log = File::options().create(true).append(true).open(log_path);
        let log = log.with_context(|| format!("cannot open {}", log_path.display()))?;
        let log_offset = log.metadata()?.len();
        let started = StartedPart {
            part,
            status: status.subscribe(),
            restarts: status.borrow().restarts,
            log: log_path.clone(),
            log_offset,
            command: watch::Sender::new(command),
        };
        let monitor = Monitor {
            part,
            command: started.command.subscribe(),
            status: status.clone(),
            log,
            log_path: log_path.clone(),
            log_offset,
            restart_log: self.restart_log.clone(),
        };
        let child = monitor.spawn().await?;
        let (stop, stop_request) = oneshot::channel();
        let handle = tokio::spawn(monitor.run(child, stop_request));
        *task = Some(PartTask { stop, handle });
        Ok(started)
    }

    /// Stops a part. Only its own process is signalled, so containerd's shims and their containers
    /// keep running.
    pub async fn stop(&self, part: Part, grace: Duration) -> Result<()> {
        let mut task = self.get(part)?.task.lock().await;
        if let Some(running) = task.take() {
            running.stop(grace).await?;
        }
        Ok(())
    }
}

impl PartTask {
    async fn stop(self, grace: Duration) -> Result<()> {
        let _ = self.stop.send(grace);
        Ok(self.handle.await?)
    }
}

impl StartedPart {
    /// Waits until the part exits or is stopped, and returns an error with the end of its log.
    pub async fn failure(mut self) -> anyhow::Error {
        let has_exited = |status: &PartStatus| status.restarts != self.restarts;
        let has_ended =
            |status: &PartStatus| has_exited(status) || status.state == PartState::Stopped;
        let exit = match self.status.wait_for(has_ended).await {
            Ok(status) if has_exited(&status) => status.last_exit.clone(),
            _ => None,
        };
        let how = exit.unwrap_or_else(|| "it was stopped".into());
        anyhow!(
            "{} failed to start ({how}). Its log ends:\n{}",
            self.part,
            log_tail(&self.log, self.log_offset)
        )
    }
}

impl Monitor {
    async fn run(mut self, first: Child, mut stop: oneshot::Receiver<Duration>) {
        let mut spawned = Ok(first);
        let mut backoff = RESTART_BACKOFF;
        loop {
            let began = Instant::now();
            let how = match spawned {
                Ok(mut child) => tokio::select! {
                    exit = child.wait() => match exit {
                        Ok(status) => status.to_string(),
                        Err(error) => error.to_string(),
                    },
                    grace = &mut stop => break terminate(child, grace.unwrap_or_default()).await,
                },
                Err(error) => format!("{error:#}"),
            };
            let delay = restart_delay(&mut backoff, began.elapsed());
            self.record_exit(how);
            if timeout(delay, &mut stop).await.is_ok() {
                break;
            }
            spawned = self.spawn().await;
        }
        self.status.send_modify(|status| {
            status.state = PartState::Stopped;
            status.pid = None;
        });
    }

    async fn spawn(&self) -> Result<Child> {
        let missed_exits = self.command.borrow().missed_exits.clone();
        if let Some(exits) = missed_exits {
            exits.record().await;
        }
        let PartCommand {
            program,
            path,
            args,
            env,
            ..
        } = &*self.command.borrow();
        let mut command = Command::new(path);
        command.args(args).env_clear().envs(env.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?);
        // It gets a process group of its own, so that Ctrl-C at the terminal doesn't reach it.
        command.process_group(0);
        // A part that outlived the host would keep its ports from the next host. The part's own
        // children don't inherit the death signal.
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", path.display()))?;
        self.status.send_modify(|status| {
            status.state = PartState::Running;
            status.pid = child.id();
            status.program = *program;
        });
        Ok(child)
    }

    fn record_exit(&mut self, how: String) {
        let mut reason = format!("it ended ({how})");
        if let Some(line) = log_tail(&self.log_path, self.log_offset)
            .lines()
            .next_back()
        {
            reason += &format!(". Its last line: {:.300}", line.trim());
        }
        self.restart_log.record(self.part, &reason);
        let _ = writeln!(self.log, "plimsoll: the process ended ({how})");
        self.status.send_modify(|status| {
            status.state = PartState::Restarting;
            status.pid = None;
            status.last_exit = Some(how);
            status.restarts += 1;
        });
    }
}

/// Sends SIGTERM, and SIGKILL after `grace`. With no grace it sends only SIGKILL.
async fn terminate(mut child: Child, grace: Duration) {
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    if let Some(pid) = pid
        && !grace.is_zero()
    {
        let _ = kill_process(pid, Signal::TERM);
        tokio::select! {
            _ = child.wait() => return,
            () = sleep(grace) => {}
        }
    }
    let _ = child.kill().await;
}

fn restart_delay(backoff: &mut Backoff, ran_for: Duration) -> Duration {
    if ran_for >= STABLE_AFTER {
        backoff.reset();
    }
    backoff.step()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::wait_until;
    use std::path::Path;

    fn supervisor(folder: &Path) -> Supervisor {
        std::fs::create_dir(folder.join("logs")).unwrap();
        Supervisor::new(
            &FolderLayout::throwaway(folder.to_str().unwrap().into()),
            &[Part::Dns],
            Part::default_program,
        )
    }

    fn script(text: &str) -> PartCommand {
        PartCommand {
            program: Program::Ours,
            path: "/bin/sh".into(),
            args: vec!["-c".into(), text.into()],
            env: vec![],
            missed_exits: None,
        }
    }

    #[test]
    fn the_delay_doubles_to_a_cap_and_a_healthy_run_resets_it() {
        let mut backoff = RESTART_BACKOFF;
        let delays = [(); 9].map(|()| restart_delay(&mut backoff, Duration::ZERO).as_millis());
        assert_eq!(
            delays,
            [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]
        );
        assert_eq!(restart_delay(&mut backoff, STABLE_AFTER).as_millis(), 100);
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
        supervisor.stop(Part::Dns, STOP_GRACE).await.unwrap();
        assert_eq!(supervisor.status()[&Part::Dns].state, PartState::Stopped);
        assert_eq!(
            supervisor.restart_log.entries()[0].reason,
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
        wait_until(|| async { log_tail(&started.log, 0).contains("deaf") }).await;
        let pid = supervisor.status()[&Part::Dns].pid.unwrap();
        supervisor
            .stop(Part::Dns, Duration::from_millis(20))
            .await
            .unwrap();
        assert!(!Path::new(&format!("/proc/{pid}")).exists());
    }
}
