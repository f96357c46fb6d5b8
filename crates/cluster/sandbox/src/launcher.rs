//! The launcher, which is the process that the user starts. It creates the sandbox, reports its
//! progress, and cleans up after it.

use std::fs::File;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe, stdout};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use plimsoll_host::commands::check_cert_lifetime;
use plimsoll_host::config::{Part, Tools};
use plimsoll_host::embed::find_programs;
use plimsoll_host::util::{print_message, random_hex};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setsid, waitpid};

use crate::args::StartArgs;
use crate::folder::SandboxFolder;
use crate::isolation::process::{self, ReceivedSignal};
use crate::isolation::{cgroups, delegation, namespaces, network};
use crate::progress::StartProgress;
use crate::slirp::Slirp;
use crate::spec::{self, LauncherMessage, SandboxSpec, SupervisorMessage};

/// The first termination signal that we received.
static FIRST_SIGNAL: OnceLock<i32> = OnceLock::new();

/// What the launcher's threads tell its main loop.
enum Event {
    /// init has started with this PID, or failed to.
    Spawned(Result<u32>),
    Message(SupervisorMessage),
    Signal(ReceivedSignal),
    /// init has ended, and with it every process inside.
    Ended(std::io::Result<ExitStatus>),
}

/// Starts a sandbox, and returns its exit status once it has ended. With `--detach`, the calling
/// process returns as soon as it is ready.
pub fn run(mut args: StartArgs) -> Result<u8> {
    ensure!(
        args.control_planes <= args.nodes,
        "--control-planes can't be more than --nodes, which counts them too"
    );
    check_cert_lifetime(args.cert_lifetime, &args.upstream)?;
    let extra_tools: &[&str] = if args.offline { &[] } else { &["slirp4netns"] };
    let (tools, version) = find_programs(&args.upstream, extra_tools, args.kubernetes)?;
    // Each of several nodes gets exactly this version.
    args.kubernetes = Some(version);
    delegation::move_to_systemd_scope()?;

    let mut waiting_parent = None;
    if args.detach {
        let (ready_reader, ready_writer) = pipe()?;
        // SAFETY: no thread has been started.
        if let Some(child) = unsafe { process::fork() }? {
            drop(ready_writer);
            return wait_for_detached(child, ready_reader);
        }
        setsid()?;
        waiting_parent = Some(ready_writer);
    }
    // From here on there is something to clean up, so signals are held until we ask for them.
    process::mask(libc::SIG_BLOCK, &process::TERMINATION_SIGNALS);
    let _foreground = process::Foreground::remember();
    let id = random_hex(8)?;
    let name = args.name.clone().unwrap_or_else(|| id.clone());
    let folder = SandboxFolder::create(&name)?;
    // The ID separates the cgroups of sandboxes that have the same name in different parent
    // folders.
    let cgroup = format!("plimsoll-{name}-{id}");
    let result = launch(&args, &name, &cgroup, &folder, tools, waiting_parent);
    if let Err(error) = folder.remove() {
        print_message(format_args!(
            "plimsoll sandbox: {error:#}. The next run will try again."
        ));
    }
    result
}

/// Waits until the detached launcher says that it is ready, or exits.
fn wait_for_detached(child: Pid, mut ready: PipeReader) -> Result<u8> {
    if ready.read(&mut [0])? == 1 {
        return Ok(0);
    }
    let (_, status) =
        waitpid(Some(child), WaitOptions::empty())?.context("the sandbox vanished")?;
    Ok(process::exit_code(ExitStatus::from_raw(status.as_raw())))
}

/// Starts init, and handles events until it has ended.
fn launch(
    args: &StartArgs,
    name: &str,
    cgroup: &str,
    folder: &SandboxFolder,
    tools: Tools,
    mut waiting_parent: Option<PipeWriter>,
) -> Result<u8> {
    let pending = match args.nodes {
        1 => Part::value_variants().iter().map(Part::to_string).collect(),
        count => (0..count).map(network::node_name).collect(),
    };
    let mut progress = StartProgress::start(name, args.quiet, pending);
    let (channel, far_end) = UnixStream::pair()?;
    let (spec, inherited) =
        SandboxSpec::prepare(args, name, &folder.layout, tools, far_end.into())?;
    let groups = cgroups::paths(cgroup)?;
    folder.record_cgroups(&groups)?;
    let command = init_command(&spec, cgroups::create_all(&groups)?, inherited);
    let events = start_init(command, channel.try_clone()?);

    let mut init = None;
    let mut _slirp = None;
    let mut is_ready = false;
    let failure = loop {
        match events.recv()? {
            Event::Spawned(pid) => {
                let pid = pid?;
                init = Pid::from_raw(pid.cast_signed());
                if !args.offline {
                    match Slirp::start(&spec.config.tools, &spec.logs, pid) {
                        Ok(slirp) => _slirp = Some(slirp),
                        Err(error) => break error,
                    }
                }
            }
            Event::Signal(signal) => spec::send(&channel, &LauncherMessage::Signal(signal)),
            Event::Message(SupervisorMessage::PartReady(part)) => progress.part_ready(&part),
            Event::Message(SupervisorMessage::Ready(published)) => {
                is_ready = true;
                progress.ready(&spec, &published);
                if let Some(parent) = waiting_parent.take()
                    && let Err(error) = detach(&spec, parent)
                {
                    break error;
                }
                spec::send(&channel, &LauncherMessage::Proceed);
            }
            Event::Message(SupervisorMessage::Failed(message)) => break anyhow!(message),
            Event::Message(SupervisorMessage::Ending) => {
                return exit_code(Ok(wait_for_end(&events, &groups)?), is_ready);
            }
            Event::Ended(status) => return exit_code(Ok(status?), is_ready),
        }
    };
    if let Some(init) = init {
        let _ = kill_process(init, Signal::KILL);
    }
    wait_for_end(&events, &groups)?;
    exit_code(Err(failure), is_ready)
}

/// A signal during the start takes precedence over any other outcome. Ctrl-C also reaches helpers
/// such as ctr, whose failure may be reported before the signal is.
fn exit_code(outcome: Result<ExitStatus>, was_ready: bool) -> Result<u8> {
    match FIRST_SIGNAL.get() {
        Some(&signal) if !was_ready => Ok(process::signal_exit_code(signal)),
        _ => outcome.map(process::exit_code),
    }
}

fn init_command(spec: &SandboxSpec, procs_files: Vec<File>, inherited: Vec<OwnedFd>) -> Command {
    let mut command = Command::new(&spec.config.plimsoll);
    command.args(["sandbox", "init", &spec.path()]);
    if spec.command.is_none() {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .current_dir("/");
    }
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(move || cgroups::join(&procs_files)) };
    process::tie_to_parent(&mut command, inherited);
    command
}

/// Starts init, and returns one queue of everything that happens to it and to us.
fn start_init(command: Command, channel: UnixStream) -> Receiver<Event> {
    let (sender, events) = mpsc::channel();
    let signals = sender.clone();
    thread::spawn(move || {
        loop {
            let signal = process::next_signal();
            FIRST_SIGNAL.get_or_init(|| signal.number);
            if signals.send(Event::Signal(signal)).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || run_init(command, channel, &sender));
    events
}

/// This needs a thread of its own, because it changes the thread's namespaces, and init is killed
/// when that thread ends.
fn run_init(
    command: Command,
    channel: UnixStream,
    events: &Sender<Event>,
) -> Result<(), SendError<Event>> {
    let mut child = match namespaces::spawn_as_init(command) {
        Ok(child) => child,
        Err(error) => return events.send(Event::Spawned(Err(error))),
    };
    events.send(Event::Spawned(Ok(child.id())))?;
    for message in spec::messages(channel) {
        events.send(Event::Message(message))?;
    }
    events.send(Event::Ended(child.wait()))
}

/// Waits until init has ended, which it can't while a process inside is frozen.
fn wait_for_end(events: &Receiver<Event>, groups: &[PathBuf]) -> Result<ExitStatus> {
    loop {
        match events.recv_timeout(Duration::from_millis(250)) {
            Ok(Event::Ended(status)) => return Ok(status?),
            _ => cgroups::thaw_all(groups),
        }
    }
}

/// Lets the waiting parent return, and closes our copies of its streams so that a shell's `$(...)`
/// ends.
fn detach(spec: &SandboxSpec, mut parent: PipeWriter) -> Result<()> {
    writeln!(stdout(), "{}", spec.config.layout.file("kubeconfig"))?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    std::env::set_current_dir("/")?;
    parent
        .write_all(&[0])
        .context("the command that waited for the sandbox was interrupted")
}
