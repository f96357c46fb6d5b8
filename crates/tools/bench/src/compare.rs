//! Runs each section in a sandbox of its own, for our component and for upstream's, and prints the
//! tables.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use plimsoll_load::simulated::check_room;

use crate::args::{Agent, AgentLoad, Args, Program, Scheduler, SchedulerLoad, Section};
use crate::figures::{Comparison, Figure, Figures};
use crate::table::Table;
use crate::{first_pod, sandbox};

pub fn run(args: &Args) -> Result<()> {
    check_room(args.scheduler_load.nodes, args.scheduler_load.pods)?;
    println!("{}", describe_machine()?);
    let is_wanted = |section| args.sections.contains(&section);
    let agent_sections = [
        Section::Plain,
        Section::Scrape,
        Section::Probes,
        Section::Floor,
    ];
    if agent_sections.into_iter().any(is_wanted) {
        agents(args)?;
    }
    if is_wanted(Section::Start) {
        sandbox_start(args)?;
    }
    if is_wanted(Section::Scheduler) {
        schedulers(args)?;
    }
    if is_wanted(Section::Controllers) {
        controllers(args)?;
    }
    Ok(())
}

fn agents(args: &Args) -> Result<()> {
    let AgentLoad {
        samples,
        burst,
        rest,
        ..
    } = args.agent_load;
    let pods = args.agent_load.pods_at_rest();
    println!("{samples} pods one at a time, {burst} at once, then {pods} at rest for {rest} s");
    let is_wanted = |section: &Section| args.sections.contains(section);
    let against_kubelet = |name| Table::new(name, "kubelet").with_burst(burst);

    // The scrape section includes all that the plain one measures.
    let mut plain = Comparison::default();
    if let Some(section) = [Section::Scrape, Section::Plain]
        .into_iter()
        .find(is_wanted)
    {
        plain = compare_agents(args, section)?;
        against_kubelet("Ours").print("Pods that do nothing", &plain);
    }
    if is_wanted(&Section::Probes) {
        let probes = compare_agents(args, Section::Probes)?;
        let table = against_kubelet("Ours").without_targets();
        table.print("With an HTTP readiness probe on every pod", &probes);
    }
    if is_wanted(&Section::Floor) {
        let agent = *args.agents.first().context("no agent")?;
        let floor = Comparison {
            ours: measure_agent(args, Section::Floor, agent)?,
            upstream: plain.upstream,
        };
        let table = against_kubelet("Floor").without_targets();
        table.print("The runtime alone, over CRI", &floor);
        print_over_floor(&plain.ours, &floor.ours);
    }
    Ok(())
}

/// Compares our median start with the runtime's alone, if both were measured.
fn print_over_floor(ours: &Figures, floor: &Figures) {
    if let (Some(ours), Some(floor)) = (ours.get(&Figure::Median), floor.get(&Figure::Median)) {
        let comparison = Comparison {
            ours: Figures::from([(Figure::OverFloor, *ours)]),
            upstream: Figures::from([(Figure::OverFloor, *floor)]),
        };
        println!("{}", Table::new("Ours", "Floor").render(&comparison));
    }
}

fn compare_agents(args: &Args, section: Section) -> Result<Comparison> {
    let side = |agent| {
        if !args.agents.contains(&agent) {
            return Ok(Figures::new());
        }
        measure_agent(args, section, agent)
    };
    Ok(Comparison {
        ours: side(Agent::Ours)?,
        upstream: side(Agent::Kubelet)?,
    })
}

fn measure_agent(args: &Args, section: Section, agent: Agent) -> Result<Figures> {
    let inside = format!("{section:?}").to_lowercase();
    let name = match section {
        Section::Floor => inside.clone(),
        _ => format!("{inside}-{agent:?}").to_lowercase(),
    };
    let AgentLoad {
        samples,
        burst,
        settle,
        rest,
    } = args.agent_load;
    let options = format!(
        "--inside {inside} --samples {samples} --burst {burst} --settle {settle} --rest {rest}"
    );
    let upstream_parts = (agent == Agent::Kubelet).then_some("node");
    in_sandbox(args, &name, upstream_parts, &options)
}

fn sandbox_start(args: &Args) -> Result<()> {
    let comparison = first_pod::compare(|name, upstream_parts| {
        in_sandbox(args, name, upstream_parts, "--inside start")
    })?;
    let title = "A sandbox with our three parts, and with upstream's";
    Table::new("Ours", "Upstream's").print(title, &comparison);
    Ok(())
}

fn schedulers(args: &Args) -> Result<()> {
    let SchedulerLoad { nodes, pods } = args.scheduler_load;
    let side = |scheduler: Scheduler| {
        if !args.schedulers.contains(&scheduler) {
            return Ok(Figures::new());
        }
        let name = scheduler.program().name();
        let options =
            format!("--inside scheduler --schedulers {name} --nodes {nodes} --pods {pods}");
        // Both sandboxes start with upstream's scheduler. The one that is measured starts later.
        in_sandbox(
            args,
            &format!("scheduler-{name}"),
            Some("scheduler"),
            &options,
        )
    };
    let comparison = Comparison {
        ours: side(Scheduler::Ours)?,
        upstream: side(Scheduler::Upstream)?,
    };
    let title = format!("{pods} pods that wait for {nodes} nodes when the scheduler starts");
    Table::new("Ours", "kube-scheduler").print(&title, &comparison);
    Ok(())
}

fn controllers(args: &Args) -> Result<()> {
    let deployments = args.deployments;
    let side = |program: Program| {
        if !args.controllers.contains(&program) {
            return Ok(Figures::new());
        }
        let name = program.name();
        let options =
            format!("--inside controllers --controllers {name} --deployments {deployments}");
        in_sandbox(args, &format!("controllers-{name}"), None, &options)
    };
    let comparison = Comparison {
        ours: side(Program::Ours)?,
        upstream: side(Program::Upstream)?,
    };
    let title = format!("{deployments} Deployments of 5 pods that wait when the controllers start");
    Table::new("Ours", "kube-controller-manager").print(&title, &comparison);
    Ok(())
}

/// Runs this command with `options` in a new sandbox, and returns its figures. Measuring from
/// inside keeps the sandbox's port forwarder out of the latencies.
fn in_sandbox(
    args: &Args,
    name: &str,
    upstream_parts: Option<&str>,
    options: &str,
) -> Result<Figures> {
    let command: Vec<_> = ["bench"].into_iter().chain(options.split(' ')).collect();
    let logs = args.logs.as_ref().map(|logs| logs.join(name));
    eprint!("Measuring {name} ... ");
    let start = Instant::now();
    let output = sandbox::run_inside(upstream_parts, logs.as_deref(), &command)
        .with_context(|| format!("{name} failed"))?;
    eprintln!("took {} s", start.elapsed().as_secs());
    Ok(serde_json::from_slice(&output)?)
}

/// What a reader needs to judge the figures, including whether the machine was idle.
fn describe_machine() -> Result<String> {
    let cpus = std::thread::available_parallelism()?;
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| {
        let (_, name) = line.strip_prefix("model name")?.split_once(':')?;
        Some(name.trim())
    });
    let model = model.unwrap_or(std::env::consts::ARCH);
    let uname = rustix::system::uname();
    let kernel = uname.release().to_string_lossy();
    let is_cgroup_v2 = fs::exists("/sys/fs/cgroup/cgroup.controllers")?;
    let cgroups = if is_cgroup_v2 { "v2" } else { "v1" };
    let loadavg = fs::read_to_string("/proc/loadavg")?;
    let load = loadavg.split(' ').next().unwrap_or_default();
    let build = if cfg!(debug_assertions) {
        "DEBUG"
    } else {
        "release"
    };
    Ok(format!(
        "{cpus} CPUs ({model}), Linux {kernel}, cgroup {cgroups}, load average {load}, \
         {build} build"
    ))
}
