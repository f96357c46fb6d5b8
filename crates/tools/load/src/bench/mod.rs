//! `plimsoll bench`, which `scripts/bench` runs: our parts beside upstream's. `docs/benchmarks.md`
//! has the method.

mod agent;
mod controllers;
mod figures;
mod first_pod;
mod floor;
mod process;
mod sandbox;
mod scheduler;
mod scrape;

use std::{
    fs,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use figures::{Comparison, Figures, Row, Table};

use crate::load::simulated::nodes::check_room;

/// Pods that are started one at a time come in rounds of this many, each on an empty node.
const ROUND: usize = 10;
/// Between one such pod being Ready and the next being created, so that no start overlaps the tail
/// of another.
const PAUSE: Duration = Duration::from_millis(200);

/// Measure our parts beside upstream's, each in a sandbox of its own
#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "plain,scrape,probes,floor,start,scheduler,controllers"
    )]
    sections: Vec<Section>,
    /// Which agents to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,kubelet")]
    agents: Vec<Agent>,
    #[command(flatten)]
    size: Size,
    /// Which schedulers to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,kube-scheduler")]
    schedulers: Vec<Scheduler>,
    #[command(flatten)]
    scheduling: scheduler::Size,
    /// Which controller managers to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,upstream", value_parser = ["ours", "upstream"])]
    controllers: Vec<String>,
    /// Deployments of 5 pods that wait when they start
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=20_000))]
    deployments: u32,
    /// Keep each sandbox's logs in a folder below this one
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Measure one section in the sandbox that we are in, and print its figures as JSON.
    #[arg(long, hide = true)]
    inside: Option<Section>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Section {
    /// Pods that do nothing
    Plain,
    /// The same, and then those pods while the agent's metrics are scraped
    Scrape,
    /// Pods with an HTTP readiness probe
    Probes,
    /// The runtime alone
    Floor,
    /// A sandbox, until its first pod is Ready
    Start,
    /// Pods that wait for simulated nodes when the scheduler starts
    Scheduler,
    /// Deployments that wait when the controllers start
    Controllers,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Agent {
    Ours,
    Kubelet,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Scheduler {
    Ours,
    #[value(name = "kube-scheduler", alias = "upstream")]
    Upstream,
}

#[derive(Debug, clap::Args)]
struct Size {
    /// Pods to start one at a time
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u16).range(1..))]
    samples: u16,
    /// Pods to start at once
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u16).range(1..=240))]
    burst: u16,
    /// How long to wait after those before measuring at rest
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    settle: u16,
    /// How long to measure at rest, and then while scraped
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u16).range(1..))]
    rest: u16,
}

impl Size {
    /// The pods in each round. The last round is a full one if there can be one.
    fn rounds(&self) -> impl Iterator<Item = usize> {
        let samples = usize::from(self.samples);
        (0..samples)
            .step_by(ROUND)
            .map(move |done| ROUND.min(samples - done))
            .rev()
    }

    /// On the node at rest: the last round and the burst.
    fn pods(&self) -> usize {
        usize::from(self.samples).min(ROUND) + usize::from(self.burst)
    }
}

pub fn run(args: Args) -> ExitCode {
    crate::exit_code("bench", bench(args))
}

fn bench(args: Args) -> Result<ExitCode> {
    if let Some(section) = args.inside {
        let figures = match section {
            Section::Floor => crate::block_on(floor::measure(&args.size))?,
            Section::Start => crate::block_on(first_pod::inside())?,
            Section::Scheduler => {
                let which = *args.schedulers.first().context("no scheduler")?;
                crate::block_on(scheduler::measure(&args.scheduling, which))?
            }
            Section::Controllers => crate::block_on(controllers::measure(
                args.deployments,
                args.controllers.first().context("no program")?,
            ))?,
            _ => crate::block_on(agent::measure(&args.size, section))?,
        };
        println!("{}", serde_json::to_string(&figures)?);
        return Ok(ExitCode::SUCCESS);
    }

    check_room(args.scheduling.nodes, args.scheduling.pods).map_err(anyhow::Error::msg)?;
    println!("{}", machine()?);
    if args.sections.iter().any(|section| {
        ![Section::Start, Section::Scheduler, Section::Controllers].contains(section)
    }) {
        agents(&args)?;
    }
    if args.sections.contains(&Section::Start) {
        let [figures, upstream] =
            &first_pod::compare(|name, parts| in_sandbox(&args, name, parts, "--inside start"))?;
        let table = Table {
            burst: 0,
            subjects: ["Ours", "Upstream's"],
            figures,
            upstream,
            targets: true,
        };
        println!(
            "\nA sandbox with our three parts, and with upstream's\n\n{}",
            table.render()
        );
    }
    if args.sections.contains(&Section::Scheduler) {
        schedulers(&args)?;
    }
    if args.sections.contains(&Section::Controllers) {
        managers(&args)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn agents(args: &Args) -> Result<()> {
    let Size {
        samples,
        burst,
        rest,
        ..
    } = args.size;
    println!(
        "{samples} pods one at a time, {burst} at once, then {} at rest for {rest} s",
        args.size.pods()
    );
    let print = |title, subject, figures: &Figures, upstream: &Figures, targets| {
        let table = Table {
            burst,
            subjects: [subject, "kubelet"],
            figures,
            upstream,
            targets,
        };
        println!("\n{title}\n\n{}", table.render());
    };
    let mut plain = Comparison::default();
    if let Some(section) = [Section::Scrape, Section::Plain]
        .into_iter()
        .find(|each| args.sections.contains(each))
    {
        plain = compare(args, section)?;
        print(
            "Pods that do nothing",
            "Ours",
            &plain.ours,
            &plain.upstream,
            true,
        );
    }
    if args.sections.contains(&Section::Probes) {
        let probes = compare(args, Section::Probes)?;
        print(
            "With an HTTP readiness probe on every pod",
            "Ours",
            &probes.ours,
            &probes.upstream,
            false,
        );
    }
    if args.sections.contains(&Section::Floor) {
        let floor = measure(
            args,
            Section::Floor,
            *args.agents.first().context("no agent")?,
        )?;
        print(
            "The runtime alone, over CRI",
            "Floor",
            &floor,
            &plain.upstream,
            false,
        );
        if let Some((ours, least)) = plain.ours.get(&Row::Median).zip(floor.get(&Row::Median)) {
            let [figures, upstream] =
                &[ours, least].map(|median| Figures::from([(Row::OverFloor, *median)]));
            println!(
                "{}",
                Table {
                    burst,
                    subjects: ["Ours", "Floor"],
                    figures,
                    upstream,
                    targets: true
                }
                .render()
            );
        }
    }
    Ok(())
}

fn schedulers(args: &Args) -> Result<()> {
    let scheduler::Size { nodes, pods } = args.scheduling;
    let side = |which, name: &str| {
        if !args.schedulers.contains(&which) {
            return Ok(Figures::new());
        }
        let options =
            format!("--inside scheduler --schedulers {name} --nodes {nodes} --pods {pods}");
        // Both sandboxes start alike. The scheduler that is measured starts later.
        in_sandbox(
            args,
            &format!("scheduler-{name}"),
            Some("scheduler"),
            &options,
        )
    };
    let (figures, upstream) = (
        &side(Scheduler::Ours, "ours")?,
        &side(Scheduler::Upstream, "upstream")?,
    );
    let table = Table {
        burst: 0,
        subjects: ["Ours", "kube-scheduler"],
        figures,
        upstream,
        targets: true,
    };
    println!(
        "\n{pods} pods that wait for {nodes} nodes when the scheduler starts\n\n{}",
        table.render()
    );
    Ok(())
}

fn managers(args: &Args) -> Result<()> {
    let deployments = args.deployments;
    let side = |name: &str| {
        if args.controllers.iter().all(|wanted| wanted != name) {
            return Ok(Figures::new());
        }
        let options =
            format!("--inside controllers --controllers {name} --deployments {deployments}");
        in_sandbox(args, &format!("controllers-{name}"), None, &options)
    };
    let (figures, upstream) = (&side("ours")?, &side("upstream")?);
    let table = Table {
        burst: 0,
        subjects: ["Ours", "kube-controller-manager"],
        figures,
        upstream,
        targets: true,
    };
    println!(
        "\n{deployments} Deployments of 5 pods that wait when the controllers start\n\n{}",
        table.render()
    );
    Ok(())
}

fn compare(args: &Args, section: Section) -> Result<Comparison> {
    let side = |agent| {
        if args.agents.contains(&agent) {
            measure(args, section, agent)
        } else {
            Ok(Figures::new())
        }
    };
    Ok(Comparison {
        ours: side(Agent::Ours)?,
        upstream: side(Agent::Kubelet)?,
    })
}

fn measure(args: &Args, section: Section, agent: Agent) -> Result<Figures> {
    let inside = format!("{section:?}").to_lowercase();
    let name = if section == Section::Floor {
        inside.clone()
    } else {
        format!("{inside}-{agent:?}").to_lowercase()
    };
    let Size {
        samples,
        burst,
        settle,
        rest,
    } = args.size;
    let options = format!(
        "--inside {inside} --samples {samples} --burst {burst} --settle {settle} --rest {rest}"
    );
    in_sandbox(
        args,
        &name,
        (agent == Agent::Kubelet).then_some("node"),
        &options,
    )
}

/// Measures from inside the sandbox, where no port forwarder lies between the client and the API
/// server.
fn in_sandbox(args: &Args, name: &str, upstream: Option<&str>, options: &str) -> Result<Figures> {
    let command: Vec<_> = ["bench"]
        .into_iter()
        .chain(options.split(' '))
        .map(String::from)
        .collect();
    let logs = args.logs.as_ref().map(|logs| logs.join(name));
    eprint!("Measuring {name} ... ");
    let start = Instant::now();
    let output = sandbox::run_inside(upstream, logs.as_deref(), &command)
        .with_context(|| format!("{name} failed"))?;
    eprintln!("took {} s", start.elapsed().as_secs());
    Ok(serde_json::from_slice(&output)?)
}

/// What a reader needs to judge the figures, among it whether the machine was quiet.
fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} CPUs ({}), Linux {}, cgroup v{}, load average {}, {} build",
        std::thread::available_parallelism()?,
        model.unwrap_or(std::env::consts::ARCH),
        rustix::system::uname().release().to_string_lossy(),
        if fs::exists("/sys/fs/cgroup/cgroup.controllers")? {
            2
        } else {
            1
        },
        load.split(' ').next().unwrap_or_default(),
        if cfg!(debug_assertions) {
            "DEBUG"
        } else {
            "release"
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_round_stays_for_the_rest() {
        for (samples, rounds, pods) in [
            (30, &[10, 10, 10][..], 110),
            (13, &[3, 10], 110),
            (4, &[4], 104),
        ] {
            let size = Size {
                samples,
                burst: 100,
                settle: 0,
                rest: 1,
            };
            assert_eq!(
                (&size.rounds().collect::<Vec<_>>()[..], size.pods()),
                (rounds, pods)
            );
        }
    }
}
