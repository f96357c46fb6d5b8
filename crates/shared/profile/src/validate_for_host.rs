//! Checks that a valid profile fits a host's CPUs, NUMA nodes and memory.

use crate::spec::page_size_kib;
use crate::{HostInfo, InvalidField, PerformanceProfile};

/// Huge pages must leave this much ordinary memory on the host.
const MIN_ORDINARY_BYTES: u64 = 2 << 30;
/// They must also leave this much on each NUMA node.
const MIN_ORDINARY_BYTES_PER_NODE: u64 = MIN_ORDINARY_BYTES / 10;

impl PerformanceProfile {
    /// Returns every field that keeps the profile from applying to this host.
    pub fn validate_for_host(&self, host: &HostInfo) -> Vec<InvalidField> {
        let mut errors = Vec::new();
        let online = host.machine.cpus();
        for (field, cpus) in self.required_cpu_sets() {
            let missing = cpus - &online;
            if !missing.is_empty() {
                let message =
                    format!("the CPUs {missing} aren't among this host's, which are {online}");
                errors.push(InvalidField::in_spec(field, message));
            }
        }
        errors.extend(self.unsupported_huge_pages(host));

        let mut host_bytes = 0;
        for (id, numa_node) in &host.machine.numa_nodes {
            let bytes = numa_node.memory.values().sum::<i64>() as u64;
            errors.extend(self.check_memory_left(Some(*id), bytes));
            host_bytes += bytes;
        }
        errors.extend(self.check_memory_left(None, host_bytes));
        errors
    }

    /// Finds huge pages of a size, or on a NUMA node, that the host doesn't have.
    fn unsupported_huge_pages(&self, host: &HostInfo) -> Vec<InvalidField> {
        let check_size = |field: &str, size: &str| {
            let is_supported = host.page_sizes.contains(&page_size_kib(size)?);
            let message = format!("this host's kernel has no {size} pages");
            (!is_supported).then(|| InvalidField::in_spec(field, message))
        };
        let mut errors = Vec::new();
        if let Some(size) = &self.spec.hugepages.default_hugepages_size {
            errors.extend(check_size("hugepages.defaultHugepagesSize", size));
        }
        for (index, pages) in self.spec.hugepages.pages.iter().enumerate() {
            let path = format!("hugepages.pages[{index}]");
            errors.extend(check_size(&format!("{path}.size"), &pages.size));
            if pages
                .node
                .is_some_and(|id| !host.machine.numa_nodes.contains_key(&id))
            {
                let message = format!("this host's NUMA nodes are {}", host.machine.numa_ids());
                errors.push(InvalidField::in_spec(&format!("{path}.node"), message));
            }
        }
        errors
    }

    /// Checks the huge pages on one NUMA node or, with `None`, on the whole host.
    fn check_memory_left(&self, numa_id: Option<u32>, total_bytes: u64) -> Option<InvalidField> {
        let mut requested_bytes = 0_u64;
        for pages in &self.spec.hugepages.pages {
            if numa_id.is_none() || pages.node == numa_id {
                let page_bytes = page_size_kib(&pages.size).unwrap_or_default() << 10;
                let bytes = page_bytes.saturating_mul(pages.count.into());
                requested_bytes = requested_bytes.saturating_add(bytes);
            }
        }
        let (place, min_bytes) = match numa_id {
            Some(id) => (format!("NUMA node {id}"), MIN_ORDINARY_BYTES_PER_NODE),
            None => ("this host".into(), MIN_ORDINARY_BYTES),
        };
        if requested_bytes <= total_bytes.saturating_sub(min_bytes) {
            return None;
        }
        let message = format!(
            "{} MiB would leave {place} less than {} of its {} MiB",
            requested_bytes >> 20,
            min_bytes >> 20,
            total_bytes >> 20
        );
        Some(InvalidField::in_spec("hugepages.pages", message))
    }
}
