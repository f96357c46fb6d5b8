//! Writes a profile's settings to the running kernel, and restores the earlier values when the
//! profile changes or goes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use plimsoll_base::atomic_file::{self, Durability, PUBLIC};
use plimsoll_model::CpuSet;
use plimsoll_node_host::files;
use plimsoll_profile::HostTuning;
use serde::{Deserialize, Serialize};

const IRQ_FOLDER: &str = "proc/irq";

/// The contents of kernel files, by their path below the root.
type FileValues = BTreeMap<String, String>;

pub struct Tuner {
    /// The root of the host's file system.
    pub root: PathBuf,
    /// Where the values from before the tuning are saved. If this file is lost, only a reboot
    /// brings them back.
    pub state_file: PathBuf,
    /// Values that were saved during another boot are ignored.
    pub boot_id: String,
}

/// The contents of the state file.
#[derive(Deserialize, Serialize)]
struct SavedState {
    format: u32,
    boot: String,
    files: FileValues,
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("the kernel found room for {allocated} pages, not {requested}")]
    TooFewHugePages {
        allocated: String,
        requested: String,
    },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Tuner {
    /// Whether the host has been tuned since it booted.
    pub fn has_tuned(&self) -> bool {
        self.load_originals().is_some()
    }

    /// Sets what `tuning` has, and restores every other file that was tuned before. Returns a
    /// warning for each setting that the kernel didn't accept. A setting that this kernel lacks is
    /// skipped.
    ///
    /// It is safe to interrupt this, and to repeat it.
    pub fn apply(&self, tuning: Option<&HostTuning>) -> io::Result<Vec<String>> {
        let mut originals = self.load_originals().unwrap_or_default();
        let wanted = tuning.map(|it| self.wanted_values(it, &originals));
        let wanted = wanted.unwrap_or_default();

        let mut warnings = Vec::new();
        let mut unmovable_interrupts = 0;
        let mut write = |file: &str, value: &str| match self.write(file, value) {
            Ok(()) => {}
            Err(_) if file.starts_with(IRQ_FOLDER) => unmovable_interrupts += 1,
            Err(error) => warnings.push(format!("/{file}: {error}")),
        };
        // Restoring comes first, since a total of huge pages and the counts for single NUMA nodes
        // change each other.
        for (file, original) in originals.extract_if(.., |file, _| !wanted.contains_key(file)) {
            write(&file, &original);
        }
        for file in wanted.keys() {
            if let Some(current) = self.read(file) {
                originals.entry(file.clone()).or_insert(current);
            }
        }
        self.save_originals(originals)?;
        for (file, value) in &wanted {
            write(file, value);
        }

        if unmovable_interrupts > 0 {
            warnings.push(format!(
                "the kernel doesn't let {unmovable_interrupts} interrupts be moved"
            ));
        }
        if tuning.is_some_and(|it| !it.irq_banned.is_empty()) && self.is_running("irqbalance") {
            warnings.push(
                "irqbalance is running, and may move interrupts back until the kernel has its \
                 arguments"
                    .into(),
            );
        }
        if tuning.is_none() {
            fs::remove_file(&self.state_file)?;
        }
        Ok(warnings)
    }

    fn wanted_values(&self, tuning: &HostTuning, originals: &FileValues) -> FileValues {
        let mut wanted = FileValues::new();
        for setting in &tuning.settings {
            if !self.has_byte_limit_instead(&setting.file) {
                wanted.insert(setting.file.clone(), setting.value.clone());
            }
        }
        if !tuning.irq_banned.is_empty() {
            wanted.extend(self.irq_affinities(tuning, originals));
        }
        wanted
    }

    /// Whether the host uses, say, `dirty_bytes` in place of `dirty_ratio`. Setting the ratio would
    /// clear that limit.
    fn has_byte_limit_instead(&self, file: &str) -> bool {
        let stem = file.strip_suffix("_ratio");
        let bytes = stem.and_then(|stem| self.read(&format!("{stem}_bytes")));
        bytes.is_some_and(|bytes| bytes != "0")
    }

    /// Takes the banned CPUs out of each interrupt's original affinity. An interrupt that has no
    /// CPU left gets the housekeeping CPUs, as new interrupts do.
    fn irq_affinities(&self, tuning: &HostTuning, originals: &FileValues) -> FileValues {
        let default_file = format!("{IRQ_FOLDER}/default_smp_affinity");
        let mut affinities = FileValues::from([(default_file, tuning.housekeeping.mask())]);
        for irq in files::folders(self.root.join(IRQ_FOLDER)) {
            let file = format!("{IRQ_FOLDER}/{irq}/smp_affinity_list");
            let original = originals.get(&file).cloned().or_else(|| self.read(&file));
            if let Some(cpus) = original.and_then(|list| list.parse::<CpuSet>().ok())
                && cpus.intersects(&tuning.irq_banned)
            {
                let left = &cpus - &tuning.irq_banned;
                let affinity = if left.is_empty() {
                    &tuning.housekeeping
                } else {
                    &left
                };
                affinities.insert(file, affinity.to_string());
            }
        }
        affinities
    }

    fn is_running(&self, program: &str) -> bool {
        let mut pids = files::folders(self.root.join("proc"));
        pids.any(|pid| self.read(&format!("proc/{pid}/comm")).as_deref() == Some(program))
    }

    /// Reads a kernel file. From a list such as `always [madvise] never`, it takes the chosen word.
    fn read(&self, file: &str) -> Option<String> {
        let text = files::read(self.root.join(file)).ok()?;
        Some(text.split(['[', ']']).nth(1).unwrap_or(&text).into())
    }

    /// Writes a kernel file, unless it doesn't exist or has the value already.
    fn write(&self, file: &str, value: &str) -> Result<(), WriteError> {
        if self.read(file).is_none_or(|current| current == value) {
            return Ok(());
        }
        let mut open = File::options()
            .write(true)
            .truncate(true)
            .open(self.root.join(file))?;
        open.write_all(value.as_bytes())?;
        // The kernel accepts any number of huge pages, and then allocates as many as it can.
        if file.ends_with("/nr_hugepages")
            && let Some(allocated) = self.read(file)
            && allocated != value
        {
            let requested = value.into();
            return Err(WriteError::TooFewHugePages {
                allocated,
                requested,
            });
        }
        Ok(())
    }

    fn load_originals(&self) -> Option<FileValues> {
        let state: SavedState = serde_json::from_slice(&fs::read(&self.state_file).ok()?).ok()?;
        (state.boot == self.boot_id).then_some(state.files)
    }

    /// The file needn't survive a power cut, since it is of no use after a reboot.
    fn save_originals(&self, files: FileValues) -> io::Result<()> {
        let state = SavedState {
            format: 1,
            boot: self.boot_id.clone(),
            files,
        };
        if let Some(folder) = self.state_file.parent() {
            fs::create_dir_all(folder)?;
        }
        atomic_file::write(
            &self.state_file,
            serde_json::to_vec(&state)?,
            PUBLIC,
            Durability::Crash,
        )
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_profile::KernelSetting;

    use super::*;
    use crate::fixture::fake_root;

    const SWAPPINESS: &str = "proc/sys/vm/swappiness";
    const TRANSPARENT_HUGE_PAGES: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    const FILES: [(&str, &str); 5] = [
        (SWAPPINESS, "60"),
        (TRANSPARENT_HUGE_PAGES, "always [madvise] never"),
        ("proc/irq/default_smp_affinity", "f"),
        ("proc/irq/8/smp_affinity_list", "1-3"),
        ("proc/irq/9/smp_affinity_list", "3"),
    ];

    fn tuning(irq_banned: &str, settings: &[(&str, &str)]) -> HostTuning {
        HostTuning {
            settings: settings
                .iter()
                .map(|&(file, value)| KernelSetting::new(file, value))
                .collect(),
            housekeeping: "0-1".parse().unwrap(),
            irq_banned: irq_banned.parse().unwrap(),
        }
    }

    /// The current values of [`FILES`], in one line.
    fn values(tuner: &Tuner) -> String {
        FILES.map(|(file, _)| tuner.read(file).unwrap()).join(" ")
    }

    #[test]
    fn what_a_profile_no_longer_sets_gets_its_first_value_back() {
        let root = fake_root(&FILES);
        let tuner = Tuner {
            root: root.path().into(),
            state_file: root.path().join("state/tuning.json"),
            boot_id: "one".into(),
        };
        let settings = [
            (SWAPPINESS, "10"),
            (TRANSPARENT_HUGE_PAGES, "never"),
            ("proc/sys/absent", "1"),
        ];
        for _ in 0..2 {
            assert_eq!(
                tuner.apply(Some(&tuning("2-3", &settings))).unwrap(),
                [""; 0]
            );
            assert_eq!(values(&tuner), "10 never 00000003 1 0-1");
        }
        tuner
            .apply(Some(&tuning("3", &[(SWAPPINESS, "5")])))
            .unwrap();
        assert_eq!(values(&tuner), "5 madvise 00000003 1-2 0-1");
        tuner.apply(None).unwrap();
        assert_eq!(values(&tuner), "60 madvise f 1-3 3");
        assert!(!tuner.has_tuned());
        assert!(!root.path().join("proc/sys/absent").exists());
    }

    #[test]
    fn a_state_file_that_is_torn_or_from_another_boot_stops_nothing() {
        let root = fake_root(&FILES);
        let [first_boot, second_boot] = ["one", "two"].map(|boot_id| Tuner {
            root: root.path().into(),
            state_file: root.path().join("tuning.json"),
            boot_id: boot_id.into(),
        });
        fs::write(&first_boot.state_file, "{\"format").unwrap();
        first_boot
            .apply(Some(&tuning("", &[(SWAPPINESS, "10")])))
            .unwrap();
        assert!(first_boot.has_tuned());
        assert!(!second_boot.has_tuned());

        fs::write(root.path().join(SWAPPINESS), "30").unwrap();
        second_boot.apply(None).unwrap();
        assert_eq!(values(&second_boot), "30 madvise f 1-3 3");
    }
}
