//! Writes a profile's settings to the running kernel, and takes them back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use plimsoll_model::CpuSet;
use plimsoll_node_host::files;
use plimsoll_profile::HostTuning;
use serde::{Deserialize, Serialize};

const INTERRUPTS: &str = "proc/irq";

pub struct Tuner {
    pub root: PathBuf,
    /// Where the values from before are kept. Without it they come back only with a reboot.
    pub state_file: PathBuf,
    pub boot_id: String,
}

#[derive(Default, Deserialize, Serialize)]
struct Record {
    format: u32,
    boot: String,
    files: BTreeMap<String, String>,
}

impl Tuner {
    /// Whether the host was tuned since it booted.
    pub fn has_tuned(&self) -> bool {
        self.before().is_some()
    }

    fn before(&self) -> Option<BTreeMap<String, String>> {
        let record: Record = serde_json::from_slice(&fs::read(&self.state_file).ok()?).ok()?;
        (record.boot == self.boot_id).then_some(record.files)
    }

    /// Sets what `tuning` has, and gives all else its value from before. Returns what the kernel
    /// didn't take. A setting that this kernel lacks is passed over. It can be cut short, and
    /// repeated.
    pub fn apply(&self, tuning: Option<&HostTuning>) -> io::Result<Vec<String>> {
        let (mut before, mut notes, mut fixed) = (self.before().unwrap_or_default(), Vec::new(), 0);
        let mut wanted = tuning
            .map(|tuning| self.wanted(tuning, &before))
            .unwrap_or_default();
        let mut write = |file: &str, value: &str| match self.write(file, value) {
            Err(_) if file.starts_with(INTERRUPTS) => fixed += 1,
            outcome => notes.extend(outcome.err().map(|error| format!("/{file}: {error}"))),
        };
        // What is dropped goes back first, since a total of huge pages and the counts by NUMA node
        // change each other.
        before
            .extract_if(.., |file, _| !wanted.contains_key(file))
            .for_each(|(file, old)| write(&file, &old));
        wanted.retain(|file, _| {
            self.read(file)
                .map(|now| _ = before.entry(file.clone()).or_insert(now))
                .is_some()
        });
        self.keep(&before)?;
        wanted.iter().for_each(|(file, value)| write(file, value));
        notes.extend(
            (fixed > 0).then(|| format!("the kernel doesn't let {fixed} interrupts be moved")),
        );
        if tuning.is_some_and(|tuning| !tuning.shielded.is_empty()) && self.runs("irqbalance") {
            notes.push(
                "irqbalance is running, and may move interrupts back until the kernel has its \
                 arguments"
                    .into(),
            );
        }
        if tuning.is_none() {
            fs::remove_file(&self.state_file)?;
        }
        Ok(notes)
    }

    fn runs(&self, program: &str) -> bool {
        files::folders(self.root.join("proc")).any(|pid| {
            self.read(&format!("proc/{pid}/comm"))
                .is_some_and(|it| it == program)
        })
    }

    fn wanted(
        &self,
        tuning: &HostTuning,
        before: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let mut wanted: BTreeMap<_, _> = tuning
            .settings
            .iter()
            .map(|it| (it.file.clone(), it.value.clone()))
            .collect();
        // Setting a ratio would clear the limit in bytes that this host uses in its place.
        let in_bytes = |file: &str| self.read(&format!("{}_bytes", file.strip_suffix("_ratio")?));
        wanted.retain(|file, _| in_bytes(file).is_none_or(|bytes| bytes == "0"));
        if tuning.shielded.is_empty() {
            return wanted;
        }
        wanted.insert(
            format!("{INTERRUPTS}/default_smp_affinity"),
            tuning.housekeeping.mask(),
        );
        for number in files::folders(self.root.join(INTERRUPTS)) {
            let file = format!("{INTERRUPTS}/{number}/smp_affinity_list");
            let cpus = before
                .get(&file)
                .cloned()
                .or_else(|| self.read(&file))
                .and_then(|list| list.parse::<CpuSet>().ok());
            if let Some(left) = cpus
                .filter(|cpus| cpus.intersects(&tuning.shielded))
                .map(|cpus| &cpus - &tuning.shielded)
            {
                wanted.insert(
                    file,
                    if left.is_empty() {
                        &tuning.housekeeping
                    } else {
                        &left
                    }
                    .to_string(),
                );
            }
        }
        wanted
    }

    /// Of a list such as `always [madvise] never`, the chosen word.
    fn read(&self, file: &str) -> Option<String> {
        let text = files::read(self.root.join(file)).ok()?;
        Some(text.split(['[', ']']).nth(1).unwrap_or(&text).into())
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        if self.read(file).is_none_or(|now| now == value) {
            return Ok(());
        }
        File::options()
            .write(true)
            .truncate(true)
            .open(self.root.join(file))?
            .write_all(value.as_bytes())?;
        match self
            .read(file)
            .filter(|now| file.ends_with("/nr_hugepages") && now != value)
        {
            Some(now) => Err(io::Error::other(format!(
                "the kernel found room for {now} pages, not {value}"
            ))),
            None => Ok(()),
        }
    }

    /// It needn't reach the disk, since it is of no use after a reboot.
    fn keep(&self, before: &BTreeMap<String, String>) -> io::Result<()> {
        let (record, staged) = (
            Record {
                format: 1,
                boot: self.boot_id.clone(),
                files: before.clone(),
            },
            self.state_file.with_extension("new"),
        );
        fs::create_dir_all(self.state_file.parent().unwrap_or(&self.state_file))?;
        fs::write(&staged, serde_json::to_vec(&record)?)?;
        fs::rename(staged, &self.state_file)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_profile::KernelSetting;

    use super::*;
    use crate::fixture::tree;

    const FILES: [(&str, &str); 5] = [
        ("proc/sys/vm/swappiness", "60"),
        (
            "sys/kernel/mm/transparent_hugepage/enabled",
            "always [madvise] never",
        ),
        ("proc/irq/default_smp_affinity", "f"),
        ("proc/irq/8/smp_affinity_list", "1-3"),
        ("proc/irq/9/smp_affinity_list", "3"),
    ];

    fn tuning(shielded: &str, settings: &[(&str, &str)]) -> HostTuning {
        let settings = settings.iter().map(|(file, value)| KernelSetting {
            file: (*file).into(),
            value: (*value).into(),
        });
        HostTuning {
            settings: settings.collect(),
            housekeeping: "0-1".parse().unwrap(),
            shielded: shielded.parse().unwrap(),
        }
    }

    fn values(tuner: &Tuner) -> String {
        FILES.map(|(file, _)| tuner.read(file).unwrap()).join(" ")
    }

    #[test]
    fn what_a_profile_no_longer_sets_gets_its_first_value_back() {
        let root = tree(&FILES);
        let tuner = Tuner {
            root: root.path().into(),
            state_file: root.path().join("state/tuning.json"),
            boot_id: "one".into(),
        };
        let first = tuning(
            "2-3",
            &[
                (FILES[0].0, "10"),
                (FILES[1].0, "never"),
                ("proc/sys/absent", "1"),
            ],
        );
        for _ in 0..2 {
            assert_eq!(tuner.apply(Some(&first)).unwrap(), [""; 0]);
            assert_eq!(values(&tuner), "10 never 00000003 1 0-1");
        }
        tuner
            .apply(Some(&tuning("3", &[(FILES[0].0, "5")])))
            .unwrap();
        assert_eq!(values(&tuner), "5 madvise 00000003 1-2 0-1");
        tuner.apply(None).unwrap();
        assert_eq!(values(&tuner), "60 madvise f 1-3 3");
        assert!(!tuner.has_tuned() && !root.path().join("proc/sys/absent").exists());
    }

    #[test]
    fn a_record_that_is_torn_or_from_another_boot_stops_nothing() {
        let root = tree(&FILES);
        let tuner = |boot: &str| Tuner {
            root: root.path().into(),
            state_file: root.path().join("tuning.json"),
            boot_id: boot.into(),
        };
        fs::write(&tuner("one").state_file, "{\"format").unwrap();
        tuner("one")
            .apply(Some(&tuning("", &[(FILES[0].0, "10")])))
            .unwrap();
        assert!(tuner("one").has_tuned() && !tuner("two").has_tuned());
        fs::write(root.path().join(FILES[0].0), "30").unwrap();
        tuner("two").apply(None).unwrap();
        assert_eq!(values(&tuner("two")), "30 madvise f 1-3 3");
    }
}
