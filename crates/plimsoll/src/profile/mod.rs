//! `plimsoll profile check` and `plimsoll profile render`. Neither changes the host.

mod file;
mod render;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use plimsoll_model::CpuSet;
use plimsoll_profile::{CpuVendor, HostInfo, PerformanceProfile};

use self::render::Format;
use crate::command::{print, printable};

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
        vendor: Option<VendorArg>,
        /// That host's CPUs, such as 0-63 [default: all up to the highest that the profile names]
        #[arg(long, value_name = "LIST", requires = "vendor")]
        cpus: Option<CpuSet>,
        #[arg(short, long, default_value = "text")]
        output: Format,
    },
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum VendorArg {
    /// Skylake or older, and most virtual machines
    Intel,
    /// Newer than Skylake
    RecentIntel,
    Amd,
    Arm,
}

impl From<VendorArg> for CpuVendor {
    fn from(vendor: VendorArg) -> Self {
        match vendor {
            VendorArg::Intel => Self::Intel,
            VendorArg::RecentIntel => Self::RecentIntel,
            VendorArg::Amd => Self::Amd,
            VendorArg::Arm => Self::Arm,
        }
    }
}

/// One or more errors, each of which is printed on a line of its own.
struct Errors(Vec<anyhow::Error>);

impl<E: Into<anyhow::Error>> From<E> for Errors {
    fn from(error: E) -> Self {
        Self(vec![error.into()])
    }
}

pub fn run(args: Args) -> ExitCode {
    let Err(Errors(errors)) = try_run(args) else {
        return ExitCode::SUCCESS;
    };
    for error in errors {
        eprintln!("{}", printable(&error.to_string()));
    }
    ExitCode::FAILURE
}

fn try_run(args: Args) -> Result<(), Errors> {
    let text = match args {
        Args::Check { file, host } => check(&file, host)?,
        Args::Render {
            file,
            vendor,
            cpus,
            output,
        } => {
            let profile = read_profile(&file, None)?;
            let mut host = match vendor {
                None => this_host()?,
                Some(vendor) => HostInfo {
                    vendor: vendor.into(),
                    cpus: cpus.unwrap_or_default(),
                    ..HostInfo::default()
                },
            };
            host.cpus = &host.cpus | &profile.implied_cpus();
            render::render(&profile, &host, output)?
        }
    };
    Ok(print(&format!("{text}\n"))?)
}

fn check(path: &Path, against_host: bool) -> Result<String, Errors> {
    let host = against_host.then(this_host).transpose()?;
    let profile = read_profile(path, host.as_ref())?;
    let path = path.display();
    let Some(host) = host else {
        return Ok(format!("{path} is valid."));
    };
    let pending = profile.pending_arguments(&host).join(" ");
    Ok(if pending.is_empty() {
        format!("{path} fits this host, whose kernel runs with its arguments.")
    } else {
        format!("{path} fits this host. These kernel arguments await a reboot:\n{pending}")
    })
}

fn this_host() -> Result<HostInfo, Errors> {
    Ok(plimsoll_node_tuning::host::read(Path::new("/"))?)
}

/// Reads and validates a profile, and warns of each field that has no effect.
fn read_profile(path: &Path, host: Option<&HostInfo>) -> Result<PerformanceProfile, Errors> {
    let document = file::read(path, host)
        .map_err(|errors| Errors(errors.into_iter().map(Into::into).collect()))?;
    for field in document.value.ignored_fields() {
        let location = document.source.location(&field);
        eprintln!("{location}: accepted, but Plimsoll doesn't act on it");
    }
    Ok(document.value)
}
