//! `plimsoll profile check` and `render`. Both only read.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use plimsoll_model::CpuSet;
use plimsoll_profile::{CpuVendor, HostInfo, HostTuning, PerformanceProfile};
use serde_json::{Map, Value, json};

use crate::{file, host};

#[derive(Debug, clap::Subcommand)]
pub enum Args {
    /// Say all that is wrong with a profile
    Check {
        file: PathBuf,
        /// Check it against this host's CPUs and memory too, and list the kernel arguments that
        /// await a reboot
        #[arg(long)]
        host: bool,
    },
    /// Print a profile's kernel arguments, agent settings and host settings
    Render {
        file: PathBuf,
        /// Render for another host, with CPUs of this make [default: this host]
        #[arg(long)]
        vendor: Option<Make>,
        /// That host's CPUs, such as 0-63 [default: all up to the highest that the profile names]
        #[arg(long, value_name = "LIST", requires = "vendor")]
        cpus: Option<CpuSet>,
        #[arg(short, long, default_value = "text")]
        output: Output,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Make {
    /// Skylake or older, and most virtual machines
    Intel,
    /// Newer than Skylake
    RecentIntel,
    Amd,
    Arm,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// One line for each thing that is wrong.
type Complaints = Vec<String>;

pub fn run(args: Args) -> ExitCode {
    let text = match args {
        Args::Check { file, host } => check(&file, host),
        Args::Render {
            file,
            vendor,
            cpus,
            output,
        } => render(&file, vendor, cpus, output),
    };
    let written = text.and_then(|text| match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(complaints([error])),
        _ => Ok(()),
    });
    let Err(complaints) = written else {
        return ExitCode::SUCCESS;
    };
    for complaint in complaints {
        eprintln!("{}", complaint.replace(char::is_control, " "));
    }
    ExitCode::FAILURE
}

fn complaints(errors: impl IntoIterator<Item = impl Display>) -> Complaints {
    errors.into_iter().map(|error| error.to_string()).collect()
}

fn this_host() -> Result<HostInfo, Complaints> {
    host::read(Path::new("/")).map_err(|error| complaints([error]))
}

fn read(path: &Path, host: Option<&HostInfo>) -> Result<PerformanceProfile, Complaints> {
    let document = file::read(path, host).map_err(complaints)?;
    for field in document.value.ignored_fields() {
        eprintln!(
            "{}: accepted, but Plimsoll doesn't act on it",
            document.source.location(&field)
        );
    }
    Ok(document.value)
}

fn check(path: &Path, on_host: bool) -> Result<String, Complaints> {
    let host = on_host.then(this_host).transpose()?;
    let (profile, name) = (read(path, host.as_ref())?, path.display());
    let Some(host) = host else {
        return Ok(format!("{name} is valid."));
    };
    Ok(match &profile.pending_arguments(&host)[..] {
        [] => format!("{name} fits this host, whose kernel runs with its arguments."),
        pending => format!(
            "{name} fits this host. These kernel arguments await a reboot:\n{}",
            pending.join(" ")
        ),
    })
}

fn render(
    path: &Path,
    make: Option<Make>,
    cpus: Option<CpuSet>,
    output: Output,
) -> Result<String, Complaints> {
    let profile = read(path, None)?;
    let named = profile.implied_cpus();
    let mut host = match make {
        None => this_host()?,
        Some(make) => {
            let vendor = [
                CpuVendor::Intel,
                CpuVendor::RecentIntel,
                CpuVendor::Amd,
                CpuVendor::Arm,
            ][make as usize];
            HostInfo {
                vendor,
                cpus: cpus.unwrap_or_default(),
                ..HostInfo::default()
            }
        }
    };
    host.cpus = &host.cpus | &named;
    let arguments = profile.kernel_arguments(host.vendor, &host.cpus);
    let config = Value::from(
        profile
            .agent_config()
            .map_err(|problem| vec![problem.message])?,
    );
    let HostTuning {
        settings,
        housekeeping,
        shielded,
    } = profile.tuning(&host);
    let files = settings
        .into_iter()
        .map(|setting| (format!("/{}", setting.file), setting.value));
    Ok(match output {
        Output::Json => {
            let files = Map::from_iter(files.map(|(file, value)| (file, value.into())));
            let host = json!({"files": files, "systemdCPUs": housekeeping, "cpusWithoutInterrupts": shielded});
            format!(
                "{:#}",
                json!({"kernelArguments": arguments, "agentConfig": config, "host": host})
            )
        }
        Output::Text => {
            let mut lines = Vec::from_iter(files.map(|(file, value)| format!("{file} = {value}")));
            lines.push(format!(
                "systemd and its services run on the CPUs {housekeeping}"
            ));
            lines.extend(
                (!shielded.is_empty()).then(|| format!("Interrupts stay off the CPUs {shielded}")),
            );
            let (arguments, lines, HostInfo { vendor, cpus, .. }) =
                (arguments.join(" "), lines.join("\n"), host);
            format!(
                "# Kernel arguments, for an {vendor} host with the CPUs {cpus}\n{arguments}\n\n# \
                 Agent settings\n{config:#}\n\n# Host settings\n{lines}"
            )
        }
    })
}
