//! The process that the user started: it makes the sandbox, reports on it, and cleans up after it.

use std::fs::File;
use std::io::{BufRead, BufReader, PipeWriter, Read, Write, pipe, stdout};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setsid, waitpid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::args::Start;
use super::folder::Folder;
use super::network::{self, WayOut};
use super::plan::{Order, Plan, Report};
use super::progress::{self, Progress};
use super::{cgroups, delegation, process};
use plimsoll_host::cluster::Role;
use plimsoll_host::parts::Part;
use plimsoll_host::tools::Tools;

/// The first signal that asked us to end.
static ASKED_TO_END: OnceLock<i32> = OnceLock::new();

enum Event {
    Spawned(Result<u32>),
    Report(Report),
    Signal {
        number: i32,
        from_terminal: bool,
    },
    /// Process 1 has ended, and with it every process inside.
    Ended(std::io::Result<ExitStatus>),
}

pub fn run(start: Start) -> Result<u8> {
    ensure!(
        start.control_planes <= start.nodes,
        "--control-planes can't be more than --nodes, which counts them too"
    );
    plimsoll_host::commands::check_lifetime(start.cert_lifetime, &start.upstream)?;
    let tools = Tools::for_node(
        Role::ControlPlane,
        &start.upstream,
        if start.offline { &[] } else { &["slirp4netns"] },
    )?;
    delegation::ask_systemd()?;
    let mut waiter = None;
    if start.detach {
        let (mut ready, announcer) = pipe()?;
        // SAFETY: no thread has been started.
        if let Some(child) = unsafe { process::fork() }? {
            drop(announcer);
            if ready.read(&mut [0])? == 1 {
                return Ok(0);
            }
            let (_, status) =
                waitpid(Some(child), WaitOptions::empty())?.context("the sandbox vanished")?;
            return Ok(process::exit_code(ExitStatus::from_raw(status.as_raw())));
        }
        setsid()?;
        waiter = Some(announcer);
    }
    // From here on there is something to clean up, so signals wait until we ask for them.
    process::mask(libc::SIG_BLOCK, &process::ENDING);
    let _foreground = process::Foreground::remember();
    let id = plimsoll_host::util::random_hex(8)?;
    let name = start.name.clone().unwrap_or_else(|| id.clone());
    let folder = Folder::create(&name)?;
    // The ID keeps apart the cgroups of sandboxes that have the same name under different parents.
    let result = live(
        &start,
        &name,
        &format!("plimsoll-{name}-{id}"),
        &folder,
        tools,
        waiter,
    );
    if let Err(error) = folder.remove() {
        progress::print(format_args!(
            "plimsoll sandbox: {error:#}. The next run will try again."
        ));
    }
    result
}

fn live(
    start: &Start,
    name: &str,
    cgroup: &str,
    folder: &Folder,
    tools: Tools,
    mut waiter: Option<PipeWriter>,
) -> Result<u8> {
    let awaited = match start.nodes {
        1 => Part::value_variants().iter().map(Part::to_string).collect(),
        count => (0..count).map(network::node_name).collect(),
    };
    let mut progress = Progress::start(name, start.quiet, awaited);
    let (channel, far_end) = UnixStream::pair()?;
    let (plan, inherited) = Plan::prepare(start, name, &folder.layout, tools, far_end.into())?;
    let groups = cgroups::paths(cgroup)?;
    folder.record_cgroups(&groups)?;
    let doors = groups
        .iter()
        .map(|group| cgroups::create(group))
        .collect::<Result<_>>()?;
    let events = watch(init_command(&plan, doors, inherited), channel.try_clone()?);
    // A supervisor that no longer listens is ending anyway.
    let order =
        |order: Order| serde_json::to_string(&order).map(|line| drop(writeln!(&channel, "{line}")));

    let (mut init, mut failure, mut _way_out, mut is_starting) = (None, None, None, true);
    let status = loop {
        let step = match events.recv()? {
            Event::Spawned(pid) => {
                let pid = pid?;
                init = Pid::from_raw(pid.cast_signed());
                (!start.offline)
                    .then(|| WayOut::open(&plan, pid))
                    .transpose()
                    .map(|opened| _way_out = opened)
            }
            Event::Signal {
                number,
                from_terminal,
            } => Ok(order(Order::Signal {
                number,
                from_terminal,
            })?),
            Event::Report(Report::PartReady(part)) => {
                progress.part_ready(&part);
                Ok(())
            }
            Event::Report(Report::Ready(published)) => {
                is_starting = false;
                progress.ready(&plan, &published);
                waiter
                    .take()
                    .map_or(Ok(()), |waiter| detach(&plan, waiter))
                    .and_then(|()| Ok(order(Order::Proceed)?))
            }
            Event::Report(Report::Failed(error)) => Err(anyhow!(error)),
            Event::Report(Report::Ending) => break wait_for_end(&events, &groups)?,
            Event::Ended(status) => break status?,
        };
        if let Err(error) = step {
            failure = Some(error);
            let _ = init.map(|init| kill_process(init, Signal::KILL));
            break wait_for_end(&events, &groups)?;
        }
    };
    // Ctrl-C also reaches the start's helpers, such as ctr, whose end may be reported before the
    // signal is.
    if let Some(&number) = ASKED_TO_END.get().filter(|_| is_starting) {
        return Ok(128 + number as u8);
    }
    failure.map_or(Ok(process::exit_code(status)), Err)
}

fn init_command(plan: &Plan, doors: Vec<File>, inherited: Vec<OwnedFd>) -> Command {
    let mut command = Command::new(&plan.cluster.plimsoll);
    command.args(["sandbox", "init", &Plan::path(&plan.cluster.layout)]);
    if plan.command.is_none() {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .current_dir("/");
    }
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || cgroups::join(&doors)) };
    process::tie(&mut command, inherited);
    command
}

/// Starts process 1, and gathers what happens to it and to us into one queue.
fn watch(command: Command, channel: UnixStream) -> Receiver<Event> {
    let (sender, events) = mpsc::channel();
    let signals = sender.clone();
    thread::spawn(move || {
        let mut each = std::iter::repeat_with(process::next_signal);
        each.try_for_each(|(number, from_terminal)| {
            ASKED_TO_END.get_or_init(|| number);
            signals.send(Event::Signal {
                number,
                from_terminal,
            })
        })
    });
    thread::spawn(move || attend(command, channel, &sender));
    events
}

/// Runs in a thread of its own: it changes namespaces, and process 1 is killed if it ends.
fn attend(command: Command, channel: UnixStream, events: &Sender<Event>) -> Option<()> {
    let mut child = match spawn_in_namespaces(command) {
        Ok(child) => child,
        Err(error) => return events.send(Event::Spawned(Err(error))).ok(),
    };
    events.send(Event::Spawned(Ok(child.id()))).ok()?;
    for report in BufReader::new(channel)
        .lines()
        .map_while(|line| serde_json::from_str(&line.ok()?).ok())
    {
        events.send(Event::Report(report)).ok()?;
    }
    events.send(Event::Ended(child.wait())).ok()
}

/// The network namespace exists before process 1 does, so slirp4netns can never attach to the
/// host's by mistake.
pub fn spawn_in_namespaces(mut command: Command) -> Result<Child> {
    // SAFETY: the descriptor table isn't among the things unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNET) }
        .context("cannot create namespaces (inside a container, it must be a privileged one)")?;
    command
        .spawn()
        .context("cannot start the sandbox's first process")
}

fn wait_for_end(events: &Receiver<Event>, groups: &[PathBuf]) -> Result<ExitStatus> {
    loop {
        match events.recv_timeout(Duration::from_millis(250)) {
            Ok(Event::Ended(status)) => return Ok(status?),
            _ => groups.iter().for_each(|group| cgroups::thaw(group)),
        }
    }
}

/// Lets the waiting parent return, and lets go of its streams so that `$(...)` ends.
fn detach(plan: &Plan, mut waiter: PipeWriter) -> Result<()> {
    writeln!(stdout(), "{}", plan.cluster.layout.file("kubeconfig"))?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    std::env::set_current_dir("/")?;
    waiter
        .write_all(&[0])
        .context("the command that waited for the sandbox was interrupted")
}
