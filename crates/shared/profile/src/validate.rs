//! Finds all that is wrong with a profile by itself, on whatever host.

use std::collections::HashSet;

use crate::spec::page_size_kib;
use crate::{InvalidField, PerformanceProfile};

const API_VERSION: &str = "performance.openshift.io/v2";
const KIND: &str = "PerformanceProfile";
/// x86's kernel drops arguments after 2048 bytes, and the profile and the boot loader add their
/// own.
const MAX_ADDITIONAL_ARGUMENT_BYTES: usize = 1024;

type Errors = Vec<InvalidField>;

impl PerformanceProfile {
    /// Returns every invalid field. See also [`Self::validate_for_host`].
    pub fn validate(&self) -> Errors {
        let mut errors = Vec::new();
        self.validate_cpus(&mut errors);
        if self.spec.node_selector.len() != 1 {
            errors.push(InvalidField::in_spec(
                "nodeSelector",
                "must hold exactly one label",
            ));
        }
        self.validate_kernel_page_size(&mut errors);
        self.validate_huge_pages(&mut errors);
        self.validate_net_devices(&mut errors);
        self.validate_hints(&mut errors);
        self.validate_kernel_arguments(&mut errors);
        errors.extend(self.agent_config().err());
        if self.api_version != API_VERSION {
            errors.push(InvalidField::new(
                "apiVersion",
                format!("must be {API_VERSION}"),
            ));
        }
        if self.kind != KIND {
            errors.push(InvalidField::new("kind", format!("must be {KIND}")));
        }
        if self.metadata.name.is_none() {
            errors.push(InvalidField::new("metadata.name", "is missing"));
        }
        errors
    }

    fn validate_cpus(&self, errors: &mut Errors) {
        for (field, cpus) in self.required_cpu_sets() {
            if cpus.is_empty() {
                errors.push(InvalidField::in_spec(field, "must name some CPUs"));
            }
        }
        let sets = self.cpu_sets();
        for (index, &(field, cpus)) in sets.iter().enumerate() {
            for &(earlier_field, earlier_cpus) in &sets[..index] {
                let overlap = cpus & earlier_cpus;
                if !overlap.is_empty() {
                    let message = format!("the CPUs {overlap} are in {earlier_field} too");
                    errors.push(InvalidField::in_spec(field, message));
                }
            }
        }
    }

    fn validate_kernel_page_size(&self, errors: &mut Errors) {
        let message = match self.spec.kernel_page_size.as_deref() {
            Some("64k") if self.spec.real_time_kernel.enabled => {
                "the real-time kernel has no 64k pages"
            }
            None | Some("4k" | "64k") => return,
            Some(_) => "must be 4k or 64k",
        };
        errors.push(InvalidField::in_spec("kernelPageSize", message));
    }

    fn validate_huge_pages(&self, errors: &mut Errors) {
        const UNKNOWN_SIZE: &str = "must be 2M or 1G, or on arm64 also 64k, 32M, 512M or 16G";

        if let Some(size) = &self.spec.hugepages.default_hugepages_size
            && page_size_kib(size).is_none()
        {
            errors.push(InvalidField::in_spec(
                "hugepages.defaultHugepagesSize",
                UNKNOWN_SIZE,
            ));
        }
        let mut seen = HashSet::new();
        for (index, pages) in self.spec.hugepages.pages.iter().enumerate() {
            let path = format!("hugepages.pages[{index}]");
            if page_size_kib(&pages.size).is_none() {
                errors.push(InvalidField::in_spec(&format!("{path}.size"), UNKNOWN_SIZE));
            }
            if !seen.insert((&pages.size, pages.node)) {
                errors.push(InvalidField::in_spec(&path, "repeats a size and node"));
            }
        }
    }

    fn validate_net_devices(&self, errors: &mut Errors) {
        for (index, device) in self.spec.net.devices.iter().enumerate() {
            let mut reject = |name: &str, message: &str| {
                errors.push(InvalidField::in_spec(
                    &format!("net.devices[{index}].{name}"),
                    message,
                ));
            };
            if device.interface_name.as_deref() == Some("") {
                reject("interfaceName", "must not be empty");
            }
            for (name, id) in [
                ("vendorID", &device.vendor_id),
                ("deviceID", &device.device_id),
            ] {
                if id.as_deref().is_some_and(|id| !is_pci_id(id)) {
                    reject(name, "must be 0x and up to four hexadecimal digits");
                }
            }
            if device.device_id.is_some() && device.vendor_id.is_none() {
                reject("deviceID", "needs vendorID");
            }
        }
    }

    /// Checks the workload hints, and the CPU frequencies.
    fn validate_hints(&self, errors: &mut Errors) {
        let spec = &self.spec;
        let hints = &spec.workload_hints;
        let mut reject = |field, message| errors.push(InvalidField::in_spec(field, message));
        if spec.real_time_kernel.enabled && !self.is_real_time() {
            reject(
                "workloadHints.realTime",
                "can't be false with realTimeKernel.enabled",
            );
        }
        if hints.high_power_consumption && hints.per_pod_power_management {
            reject(
                "workloadHints.perPodPowerManagement",
                "can't be true together with highPowerConsumption",
            );
        }
        if hints.mixed_cpus && spec.cpu.shared.is_empty() {
            reject("workloadHints.mixedCpus", "needs cpu.shared");
        }
        if let Some(tuning) = &spec.hardware_tuning
            && (tuning.isolated_cpu_freq == 0 || tuning.reserved_cpu_freq == 0)
        {
            reject(
                "hardwareTuning",
                "needs both isolatedCpuFreq and reservedCpuFreq",
            );
        }
    }

    fn validate_kernel_arguments(&self, errors: &mut Errors) {
        let arguments = &self.spec.additional_kernel_args;
        if let Some(index) = arguments
            .iter()
            .position(|it| it.contains(char::is_control))
        {
            let field = format!("additionalKernelArgs[{index}]");
            errors.push(InvalidField::in_spec(&field, "holds a control character"));
        }
        let bytes: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
        if bytes > MAX_ADDITIONAL_ARGUMENT_BYTES {
            let message = format!("are over {MAX_ADDITIONAL_ARGUMENT_BYTES} bytes");
            errors.push(InvalidField::in_spec("additionalKernelArgs", message));
        }
    }
}

fn is_pci_id(id: &str) -> bool {
    let digits = id.strip_prefix("0x").unwrap_or_default();
    (1..=4).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}
