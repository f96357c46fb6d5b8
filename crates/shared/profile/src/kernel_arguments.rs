//! A profile's kernel arguments. They are in the order in which OpenShift 4.20 gives them, and have
//! the same repeats.

use plimsoll_model::CpuSet;

use crate::{CpuVendor, HostInfo, PerformanceProfile};

#[derive(Default)]
struct Arguments(Vec<String>);

impl Arguments {
    /// Adds one or more arguments that are separated by spaces.
    fn add(&mut self, text: &str) {
        self.0.extend(text.split_whitespace().map(Into::into));
    }
}

impl PerformanceProfile {
    /// `cpus` are all the CPUs that the host has.
    pub fn kernel_arguments(&self, vendor: CpuVendor, cpus: &CpuSet) -> Vec<String> {
        let mut arguments = Arguments::default();
        arguments.add("skew_tick=1 tsc=reliable rcupdate.rcu_normal_after_boot=1");
        arguments.add("rcutree.nohz_full_patience_delay=1000");
        self.add_isolation(&mut arguments, vendor, cpus);
        if self.is_real_time() {
            self.add_real_time(&mut arguments, vendor);
        }
        if self.spec.workload_hints.high_power_consumption && vendor.is_x86() {
            arguments.add("processor.max_cstate=1");
            if vendor.is_intel() {
                arguments.add("intel_idle.max_cstate=0");
            }
            if self.is_real_time() {
                arguments.add("idle=poll");
            }
        }
        self.add_huge_pages(&mut arguments);
        if vendor.is_x86() {
            let driver = if vendor.is_intel() { "intel" } else { "amd" };
            arguments.add(&format!("{driver}_pstate={}", self.pstate_mode(vendor)));
        }
        for argument in &self.spec.additional_kernel_args {
            arguments.add(argument);
        }
        arguments.0
    }

    /// The arguments that the running kernel wasn't started with, each once.
    pub fn pending_arguments(&self, host: &HostInfo) -> Vec<String> {
        let mut pending = Vec::new();
        for argument in self.kernel_arguments(host.vendor, &host.cpus) {
            if !host.kernel_arguments.contains(&argument) && !pending.contains(&argument) {
                pending.push(argument);
            }
        }
        pending
    }

    fn add_isolation(&self, arguments: &mut Arguments, vendor: CpuVendor, cpus: &CpuSet) {
        let isolated = &self.spec.cpu.isolated;
        let housekeeping = cpus - isolated;
        let listed: Vec<_> = housekeeping.iter().map(|cpu| cpu.to_string()).collect();
        arguments.add(&format!("nohz=on rcu_nocbs={isolated}"));
        arguments.add(&format!("tuned.non_isolcpus={}", housekeeping.mask()));
        arguments.add(&format!("systemd.cpu_affinity={}", listed.join(",")));
        if vendor.is_intel() {
            arguments.add("intel_iommu=on");
        }
        if vendor.is_x86() {
            arguments.add("iommu=pt");
        }
        let flags = match self.spec.cpu.balance_isolated {
            Some(false) => "domain,managed_irq",
            _ => "managed_irq",
        };
        arguments.add(&format!("isolcpus={flags},{isolated}"));
    }

    fn add_real_time(&self, arguments: &mut Arguments, vendor: CpuVendor) {
        arguments.add(&format!("nohz_full={}", self.spec.cpu.isolated));
        if vendor.is_x86() {
            arguments.add("tsc=reliable nosoftlockup nmi_watchdog=0 mce=off");
        } else {
            arguments.add("nosoftlockup");
        }
        arguments.add("skew_tick=1 rcutree.kthread_prio=11");
    }

    /// Pages for one NUMA node aren't here, since those are allocated in the running kernel.
    fn add_huge_pages(&self, arguments: &mut Arguments) {
        let huge_pages = &self.spec.hugepages;
        if let Some(size) = &huge_pages.default_hugepages_size {
            arguments.add(&format!("default_hugepagesz={size}"));
        }
        let on_any_node = || huge_pages.pages.iter().filter(|it| it.node.is_none());
        for pages in on_any_node() {
            arguments.add(&format!(
                "hugepagesz={} hugepages={}",
                pages.size, pages.count
            ));
        }
        // Without this, a kernel whose default is 1G has no files through which to ask for 2M pages
        // on one node.
        let has_2m_only_by_node = huge_pages.pages.iter().any(|pages| pages.size == "2M")
            && on_any_node().all(|pages| pages.size != "2M");
        if has_2m_only_by_node && huge_pages.default_hugepages_size.as_deref() == Some("1G") {
            arguments.add("hugepagesz=2M hugepages=0");
        }
    }

    /// The mode of the CPU frequency driver.
    fn pstate_mode(&self, vendor: CpuVendor) -> &'static str {
        match vendor {
            _ if self.spec.workload_hints.per_pod_power_management => "passive",
            _ if self.spec.hardware_tuning.is_some() => "active",
            CpuVendor::Amd => "guided",
            CpuVendor::RecentIntel => "active",
            CpuVendor::Intel | CpuVendor::Arm => "disable",
        }
    }
}
