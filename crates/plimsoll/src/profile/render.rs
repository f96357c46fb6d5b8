//! Prints what a profile asks of a host: kernel arguments, agent settings and host settings.

use plimsoll_profile::{HostInfo, HostTuning, InvalidField, PerformanceProfile};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn render(
    profile: &PerformanceProfile,
    host: &HostInfo,
    format: Format,
) -> Result<String, InvalidField> {
    let arguments = profile.kernel_arguments(host.vendor, &host.cpus);
    let agent_config = Value::from(profile.agent_config()?);
    let tuning = profile.tuning(host);
    Ok(match format {
        Format::Json => {
            let all = json!({
                "kernelArguments": arguments,
                "agentConfig": agent_config,
                "host": tuning_as_json(&tuning),
            });
            format!("{all:#}")
        }
        Format::Text => {
            let HostInfo { vendor, cpus, .. } = host;
            let arguments = arguments.join(" ");
            let sections = [
                format!(
                    "# Kernel arguments, for an {vendor} host with the CPUs {cpus}\n{arguments}"
                ),
                format!("# Agent settings\n{agent_config:#}"),
                format!("# Host settings\n{}", tuning_as_text(&tuning)),
            ];
            sections.join("\n\n")
        }
    })
}

fn tuning_as_json(tuning: &HostTuning) -> Value {
    let settings = tuning.settings.iter();
    let files: Map<_, _> = settings
        .map(|it| (format!("/{}", it.file), json!(it.value)))
        .collect();
    json!({
        "files": files,
        "systemdCPUs": tuning.housekeeping,
        "cpusWithoutInterrupts": tuning.irq_banned,
    })
}

fn tuning_as_text(tuning: &HostTuning) -> String {
    let settings = tuning.settings.iter();
    let mut lines: Vec<_> = settings
        .map(|it| format!("/{} = {}", it.file, it.value))
        .collect();
    lines.push(format!(
        "systemd and its services run on the CPUs {}",
        tuning.housekeeping
    ));
    if !tuning.irq_banned.is_empty() {
        lines.push(format!(
            "Interrupts stay off the CPUs {}",
            tuning.irq_banned
        ));
    }
    lines.join("\n")
}
