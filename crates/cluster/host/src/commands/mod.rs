//! The commands for lasting clusters.

mod args;
mod certs;
mod checks;
mod down;
mod snapshot;
mod status;
mod table;
mod traces;
mod up;
mod volumes;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

pub use self::args::Command;
use self::args::{DataDir, TokenArgs};
pub use self::args::{Format, cert_lifetime, check_lifetime};
use crate::cluster::{Cluster, Role};
use crate::control::{Connection, Request};
use crate::credentials::{self, authorities};
use crate::host::Description;
use crate::joining::token::Token;
use crate::layout::{Layout, read};
use crate::tools::Tools;
use crate::{folder, util};

pub fn run(command: Command) -> ExitCode {
    let (name, result) = match command {
        Command::Up(args) => ("up", up::up(args)),
        Command::Join(args) => ("join", up::join(args)),
        Command::Token(args) => ("token", util::block_on(token(args))),
        Command::Down(args) => ("down", util::block_on(down::run(args))),
        Command::Status(args) => ("status", util::block_on(status::run(args))),
        Command::Certs(args) => ("certs", util::block_on(certs::run(args))),
        Command::Snapshot(args) => ("snapshot", snapshot::run(args)),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    say(format!("plimsoll {name}: {error:#}"));
    ExitCode::FAILURE
}

/// To standard error. Unlike `eprintln!`, it survives a closed pipe.
fn say(line: String) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn need_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "it needs root: run it with sudo"
    );
    Ok(())
}

/// The node in a data folder, as its host describes it, or as its files do if none runs.
struct Found {
    cluster: Cluster,
    running: Option<Description>,
}

impl DataDir {
    fn layout(&self) -> Result<Layout> {
        folder::layout(&self.data_dir)
    }

    fn find(&self) -> Result<Found> {
        need_root()?;
        let layout = self.layout()?;
        if let Some(connection) = Connection::open(layout.root()) {
            // The binary may have been replaced, and the service not yet restarted.
            let ask_earlier_version = || {
                Connection::open(layout.root())?
                    .ask(&Request::Describe, None)
                    .ok()
            };
            let running: Description = connection
                .ask(&Request::DescribeWithKeys, None)
                .or_else(|error| ask_earlier_version().ok_or(error))?;
            return Ok(Found {
                cluster: running.cluster.clone(),
                running: Some(running),
            });
        }
        let settings = folder::settings(&layout)?.with_context(|| {
            match std::env::var("PLIMSOLL_SANDBOX") {
                Ok(name) if !layout.root().exists() => {
                    format!("this is no node: try `plimsoll sandbox exec {name} --node node0`")
                }
                _ => {
                    format!(
                        "{} holds no node: see --data-dir, `plimsoll up` and `plimsoll join`",
                        layout.root().display()
                    )
                }
            }
        })?;
        Ok(Found {
            cluster: up::describe(layout, settings, Tools::default())?,
            running: None,
        })
    }

    fn running_control_plane(&self) -> Result<Cluster> {
        let Found { cluster, running } = self.find()?;
        ensure!(
            cluster.is_control_plane(),
            "{} is a worker: run it on a control-plane node",
            cluster.node.name
        );
        ensure!(
            running.is_some(),
            "{} isn't running: start it with `plimsoll up`",
            cluster.node.name
        );
        Ok(cluster)
    }
}

async fn token(args: TokenArgs) -> Result<()> {
    let cluster = args.folder.running_control_plane()?;
    ensure!(
        cluster.is_lasting(),
        "a sandbox of one node can't be joined: see its --nodes"
    );
    let role = if args.control_plane {
        Role::ControlPlane
    } else {
        Role::Worker
    };
    let admin = credentials::client(&cluster.layout, "admin").await?;
    let token = Token::create(&cluster.layout, &admin, role, args.ttl).await?;
    let words = join_args(&cluster.layout, cluster.node.ipv4.node, &token, role)?;
    Ok(writeln!(std::io::stdout(), "plimsoll {}", words.join(" "))?)
}

/// The arguments that join the control-plane node whose files are in `layout`.
pub fn join_args(
    layout: &Layout,
    server: std::net::IpAddr,
    token: &Token,
    role: Role,
) -> Result<Vec<String>> {
    let signer = plimsoll_pki::CertificateInfo::parse(&read(&layout.pki("ca.key"))?)
        .map_err(|cause| anyhow::anyhow!("{cause}"))?;
    let words = format!(
        "join {server} --token {token} --ca-hash {}",
        authorities::hash(&signer)
    );
    Ok(words
        .split(' ')
        .chain((role == Role::ControlPlane).then_some("--control-plane"))
        .map(String::from)
        .collect())
}
