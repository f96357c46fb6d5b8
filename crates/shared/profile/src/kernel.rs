//! A profile's kernel arguments, in the order in which OpenShift 4.20 gives them. Repeats are kept,
//! as there.

use plimsoll_model::CpuSet;

use crate::{CpuVendor, HostInfo, PerformanceProfile};

const LOW_LATENCY: &str = "skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1 \
                           rcutree.nohz_full_patience_delay=1000";

impl PerformanceProfile {
    /// `cpus` are all that the host has.
    pub fn kernel_arguments(&self, vendor: CpuVendor, cpus: &CpuSet) -> Vec<String> {
        let (spec, hints, isolated) = (
            &self.spec,
            &self.spec.workload_hints,
            &self.spec.cpu.isolated,
        );
        let others = cpus - isolated;
        let listed = Vec::from_iter(others.iter().map(|cpu| cpu.to_string())).join(",");
        let (x86, intel) = (
            vendor != CpuVendor::Arm,
            matches!(vendor, CpuVendor::Intel | CpuVendor::RecentIntel),
        );
        let (real_time, hungry) = (self.is_real_time(), hints.high_power_consumption);
        let domain = if spec.cpu.balance_isolated == Some(false) {
            "domain,"
        } else {
            ""
        };
        let frequency = match vendor {
            _ if hints.per_pod_power_management => "passive",
            _ if spec.hardware_tuning.is_some() => "active",
            CpuVendor::Amd => "guided",
            CpuVendor::RecentIntel => "active",
            _ => "disable",
        };
        let groups: [(bool, &str); 16] = [
            (true, LOW_LATENCY),
            (
                true,
                &format!(
                    "nohz=on rcu_nocbs={isolated} tuned.non_isolcpus={} \
                     systemd.cpu_affinity={listed}",
                    others.mask()
                ),
            ),
            (intel, "intel_iommu=on"),
            (x86, "iommu=pt"),
            (true, &format!("isolcpus={domain}managed_irq,{isolated}")),
            (real_time, &format!("nohz_full={isolated}")),
            (real_time && x86, "tsc=reliable"),
            (real_time, "nosoftlockup"),
            (real_time && x86, "nmi_watchdog=0 mce=off"),
            (real_time, "skew_tick=1 rcutree.kthread_prio=11"),
            (hungry && x86, "processor.max_cstate=1"),
            (hungry && intel, "intel_idle.max_cstate=0"),
            (hungry && x86 && real_time, "idle=poll"),
            (true, &self.page_arguments()),
            (
                x86,
                &format!("{}_pstate={frequency}", if intel { "intel" } else { "amd" }),
            ),
            (true, &spec.additional_kernel_args.join(" ")),
        ];
        groups
            .iter()
            .filter(|(applies, _)| *applies)
            .flat_map(|(_, text)| text.split_whitespace())
            .map(Into::into)
            .collect()
    }

    fn page_arguments(&self) -> String {
        let huge = &self.spec.hugepages;
        let mut arguments = Vec::from_iter(
            huge.default_hugepages_size
                .iter()
                .map(|size| format!("default_hugepagesz={size}")),
        );
        let anywhere = || huge.pages.iter().filter(|pages| pages.node.is_none());
        arguments.extend(
            anywhere().map(|pages| format!("hugepagesz={} hugepages={}", pages.size, pages.count)),
        );
        // Without it, a kernel whose default is 1G has no files through which to ask for 2M pages
        // on one node.
        let small_by_node = huge.pages.iter().any(|pages| pages.size == "2M")
            && anywhere().all(|pages| pages.size != "2M");
        if small_by_node && huge.default_hugepages_size.as_deref() == Some("1G") {
            arguments.push("hugepagesz=2M hugepages=0".into());
        }
        arguments.join(" ")
    }

    /// Those that the running kernel wasn't started with, each once.
    pub fn pending_arguments(&self, host: &HostInfo) -> Vec<String> {
        let mut pending = Vec::new();
        for argument in self.kernel_arguments(host.vendor, &host.cpus) {
            pending.extend(
                (!host.kernel_arguments.contains(&argument) && !pending.contains(&argument))
                    .then_some(argument),
            );
        }
        pending
    }
}
