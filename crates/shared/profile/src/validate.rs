//! What can be wrong with a profile, by itself and on a host.

use std::fmt;

use plimsoll_model::CpuSet;

use crate::{API_VERSION, HostInfo, KIND, PerformanceProfile, spec::page_kib};

/// Huge pages must leave this much of the machine, and a tenth as much of each NUMA node.
const LEAST_PLAIN_MEMORY: u64 = 2 << 30;
/// x86's kernel drops what comes after 2048 bytes, and the boot loader has arguments of its own.
const MOST_ADDITIONAL_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct InvalidField {
    /// Such as `spec.hugepages.pages[0].size`.
    pub field: String,
    pub message: String,
}

impl InvalidField {
    pub fn new(field: impl ToString, message: impl ToString) -> Self {
        Self {
            field: field.to_string(),
            message: message.to_string(),
        }
    }
}

impl fmt::Display for InvalidField {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.field, self.message)
    }
}

#[derive(Default)]
struct Findings(Vec<InvalidField>);

impl Findings {
    fn note(&mut self, is_wrong: bool, field: impl fmt::Display, message: impl ToString) {
        self.0
            .extend(is_wrong.then(|| InvalidField::new(format!("spec.{field}"), message)));
    }
}

impl PerformanceProfile {
    fn cpu_sets(&self) -> [(&'static str, &CpuSet); 5] {
        let cpu = &self.spec.cpu;
        let [reserved, isolated] = [
            ("cpu.reserved", &cpu.reserved),
            ("cpu.isolated", &cpu.isolated),
        ];
        [
            reserved,
            isolated,
            ("cpu.offlined", &cpu.offlined),
            ("cpu.shared", &cpu.shared),
            ("cpu.ovsDpdk", &cpu.ovs_dpdk),
        ]
    }

    /// Every CPU up to the highest that it names.
    pub fn implied_cpus(&self) -> CpuSet {
        (0..=self
            .cpu_sets()
            .iter()
            .filter_map(|(_, set)| set.iter().last())
            .max()
            .unwrap_or_default())
            .collect()
    }

    /// All that is wrong with it on any host.
    pub fn validate(&self) -> Vec<InvalidField> {
        let (spec, sets, mut found) = (&self.spec, self.cpu_sets(), Findings::default());
        for (index, (field, set)) in sets.iter().enumerate() {
            found.note(index < 2 && set.is_empty(), field, "must name some CPUs");
            for (other, theirs) in &sets[..index] {
                found.note(
                    set.intersects(theirs),
                    field,
                    format!("the CPUs {} are in {other} too", *set & *theirs),
                );
            }
        }
        found.note(
            spec.node_selector.len() != 1,
            "nodeSelector",
            "must hold exactly one label",
        );
        let size = spec.kernel_page_size.as_deref().unwrap_or("4k");
        found.note(
            !["4k", "64k"].contains(&size),
            "kernelPageSize",
            "must be 4k or 64k",
        );
        found.note(
            size == "64k" && spec.real_time_kernel.enabled,
            "kernelPageSize",
            "the real-time kernel has no 64k pages",
        );
        self.check_pages(&mut found);
        self.check_devices(&mut found);
        let hints = &spec.workload_hints;
        let contradicts = spec.real_time_kernel.enabled && !self.is_real_time();
        found.note(
            contradicts,
            "workloadHints.realTime",
            "can't be false with realTimeKernel.enabled",
        );
        let both = hints.high_power_consumption && hints.per_pod_power_management;
        found.note(
            both,
            "workloadHints.perPodPowerManagement",
            "can't be true together with highPowerConsumption",
        );
        found.note(
            hints.mixed_cpus && spec.cpu.shared.is_empty(),
            "workloadHints.mixedCpus",
            "needs cpu.shared",
        );
        let lacks = spec
            .hardware_tuning
            .as_ref()
            .is_some_and(|it| it.isolated_cpu_freq == 0 || it.reserved_cpu_freq == 0);
        found.note(
            lacks,
            "hardwareTuning",
            "needs both isolatedCpuFreq and reservedCpuFreq",
        );
        let bytes: usize = spec
            .additional_kernel_args
            .iter()
            .map(|argument| argument.len() + 1)
            .sum();
        let odd = spec
            .additional_kernel_args
            .iter()
            .position(|argument| argument.contains(char::is_control));
        found.note(
            odd.is_some(),
            format!("additionalKernelArgs[{}]", odd.unwrap_or_default()),
            "holds a control character",
        );
        found.note(
            bytes > MOST_ADDITIONAL_BYTES,
            "additionalKernelArgs",
            format!("are over {MOST_ADDITIONAL_BYTES} bytes"),
        );
        found.0.extend(self.agent_config().err());
        let head = [
            ("apiVersion", &self.api_version, API_VERSION),
            ("kind", &self.kind, KIND),
        ];
        let foreign = head
            .into_iter()
            .filter(|(_, given, expected)| given != expected);
        found.0.extend(
            foreign.map(|(field, _, expected)| {
                InvalidField::new(field, format!("must be {expected}"))
            }),
        );
        found.0.extend(
            self.metadata
                .name
                .is_none()
                .then(|| InvalidField::new("metadata.name", "is missing")),
        );
        found.0
    }

    fn check_pages(&self, found: &mut Findings) {
        let (huge, unknown) = (
            &self.spec.hugepages,
            "must be 2M or 1G, or on arm64 also 64k, 32M, 512M or 16G",
        );
        let default = huge.default_hugepages_size.as_deref();
        found.note(
            default.is_some_and(|size| page_kib(size).is_none()),
            "hugepages.defaultHugepagesSize",
            unknown,
        );
        let mut seen = std::collections::HashSet::new();
        for (index, pages) in huge.pages.iter().enumerate() {
            found.note(
                page_kib(&pages.size).is_none(),
                format!("hugepages.pages[{index}].size"),
                unknown,
            );
            found.note(
                !seen.insert((&pages.size, pages.node)),
                format!("hugepages.pages[{index}]"),
                "repeats a size and node",
            );
        }
    }

    fn check_devices(&self, found: &mut Findings) {
        let is_id = |id: &String| {
            let digits = id.strip_prefix("0x").unwrap_or_default();
            (1..=4).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        for (index, device) in self.spec.net.devices.iter().enumerate() {
            let field = |name| format!("net.devices[{index}].{name}");
            found.note(
                device.interface_name.as_deref() == Some(""),
                field("interfaceName"),
                "must not be empty",
            );
            for (name, id) in [
                ("vendorID", &device.vendor_id),
                ("deviceID", &device.device_id),
            ] {
                found.note(
                    !id.iter().all(is_id),
                    field(name),
                    "must be 0x and up to four hexadecimal digits",
                );
            }
            found.note(
                device.device_id.is_some() && device.vendor_id.is_none(),
                field("deviceID"),
                "needs vendorID",
            );
        }
    }

    /// Why a sound profile can't apply to this host.
    pub fn validate_for_host(&self, host: &HostInfo) -> Vec<InvalidField> {
        let (mut found, online, huge) = (
            Findings::default(),
            host.machine.cpus(),
            &self.spec.hugepages,
        );
        for (field, set) in &self.cpu_sets()[..2] {
            let message = format!(
                "the CPUs {} aren't among this host's, which are {online}",
                *set - &online
            );
            found.note(!set.is_subset(&online), field, message);
        }
        let lacks = |size: &str| page_kib(size).is_some_and(|kib| !host.page_sizes.contains(&kib));
        let default = huge.default_hugepages_size.as_deref().unwrap_or_default();
        found.note(
            lacks(default),
            "hugepages.defaultHugepagesSize",
            format!("this host's kernel has no {default} pages"),
        );
        for (index, pages) in huge.pages.iter().enumerate() {
            let field = |name| format!("hugepages.pages[{index}].{name}");
            found.note(
                lacks(&pages.size),
                field("size"),
                format!("this host's kernel has no {} pages", pages.size),
            );
            let absent = pages
                .node
                .filter(|node| !host.machine.numa_nodes.contains_key(node));
            found.note(
                absent.is_some(),
                field("node"),
                format!("this host's NUMA nodes are {}", host.machine.numa_ids()),
            );
        }
        let zones = host
            .machine
            .numa_nodes
            .iter()
            .map(|(number, zone)| (Some(*number), zone.memory.values().sum::<i64>() as u64));
        let whole = (None, zones.clone().map(|(_, bytes)| bytes).sum());
        for (zone, bytes) in zones.chain([whole]) {
            let asked = huge
                .pages
                .iter()
                .filter(|pages| zone.is_none() || pages.node == zone);
            let asked = asked.map(|pages| {
                page_kib(&pages.size)
                    .unwrap_or_default()
                    .saturating_mul(u64::from(pages.count) << 10)
            });
            let asked = asked.fold(0, u64::saturating_add);
            let (place, least) = zone.map_or(("this host".into(), LEAST_PLAIN_MEMORY), |zone| {
                (format!("NUMA node {zone}"), LEAST_PLAIN_MEMORY / 10)
            });
            let message = format!(
                "{} MiB would leave {place} less than {} of its {} MiB",
                asked >> 20,
                least >> 20,
                bytes >> 20
            );
            found.note(
                asked > bytes.saturating_sub(least),
                "hugepages.pages",
                message,
            );
        }
        found.0
    }
}
