//! The topology policies: from which NUMA nodes a container's CPUs, memory and devices come.

use std::cmp::Reverse;

use plimsoll_model::CpuSet;

use crate::{Alignment, Refusal, ledger::Rigour, offer::Offer, refusal::unit};

/// Up to this many NUMA nodes, every combination is tried. On larger machines, only runs of
/// neighbours are.
const EXHAUSTIVE: usize = 8;
const MOST_ZONES: usize = 64;

impl Offer<'_> {
    /// The fewest NUMA nodes that have all that is wanted, if the policy accepts that many.
    pub fn zones(&self, bounds: Option<&CpuSet>) -> Result<CpuSet, Refusal> {
        let (policy, all) = (&self.ledger.policy, self.ledger.machine.zone_numbers());
        self.check_totals(bounds.unwrap_or(&all))?;
        if let Some(bounds) = bounds {
            return Ok(bounds.clone());
        }
        let choices = combinations(&all);
        let suffices = |zones: &&CpuSet| {
            self.wanted
                .iter()
                .all(|(name, amount)| self.free(name, zones) >= *amount)
        };
        let sizes = choices.chunk_by(|one, other| one.len() == other.len());
        let narrowest = sizes.into_iter().find_map(|alike| {
            let usable = alike
                .iter()
                .filter(|zones| self.keeps_memory_groups(zones))
                .filter(suffices);
            usable.min_by_key(|zones| {
                (
                    Reverse(zones.overlap(&self.home)),
                    !self.has_whole_cores(zones),
                )
            })
        });
        let span = match policy.alignment {
            _ if self.rigour == Rigour::Repair || !policy.alignment.is_binding() => usize::MAX,
            Alignment::SingleNumaNode => 1,
            _ => {
                let holds = |zones: &&CpuSet| {
                    self.wanted
                        .iter()
                        .all(|(name, amount)| self.capacity(name, zones) >= *amount)
                };
                choices.iter().find(holds).map_or(usize::MAX, CpuSet::len)
            }
        };
        match narrowest {
            Some(zones) if zones.len() <= span => Ok(zones.clone()),
            _ if span == usize::MAX => Err(Refusal::MemoryGroups {
                asker: self.asker.clone(),
            }),
            _ => {
                let shortfall = self.shortfall(choices.iter().filter(|zones| zones.len() == span));
                Err(Refusal::Unaligned {
                    asker: self.asker.clone(),
                    policy: policy.alignment.name(),
                    span,
                    shortfall,
                })
            }
        }
    }

    fn check_totals(&self, zones: &CpuSet) -> Result<(), Refusal> {
        let (asker, threads) = (|| self.asker.clone(), self.ledger.machine.threads());
        for (resource, &wanted) in &self.wanted {
            let whole_cores = resource == "cpu"
                && self.ledger.policy.whole_cores
                && self.rigour == Rigour::Admission;
            if whole_cores && wanted % threads as i64 != 0 {
                return Err(Refusal::PartOfCore {
                    asker: asker(),
                    wanted,
                    threads,
                });
            }
            if self
                .ledger
                .devices
                .get(resource)
                .is_some_and(Option::is_none)
            {
                return Err(Refusal::NoPlugin(resource.clone()));
            }
            let free = self.free(resource, zones);
            if free < wanted {
                return Err(Refusal::Short {
                    asker: asker(),
                    resource: resource.clone(),
                    wanted,
                    free,
                    whole_cores,
                });
            }
        }
        Ok(())
    }

    fn has_whole_cores(&self, zones: &CpuSet) -> bool {
        let machine = &self.ledger.machine;
        let wanted = self
            .wanted
            .get("cpu")
            .map_or(0, |count| count - count % machine.threads() as i64);
        wanted == 0
            || machine
                .whole_cores(&self.cpus)
                .overlap(&machine.cpus_in(zones)) as i64
                >= wanted
    }

    /// What the first few of these choices lack.
    fn shortfall<'z>(&self, choices: impl Iterator<Item = &'z CpuSet>) -> String {
        let lack = |zones: &CpuSet| match self
            .wanted
            .iter()
            .find(|(name, amount)| self.free(name, zones) < **amount)
        {
            Some((name, amount)) => {
                let unit = unit(name, self.ledger.policy.whole_cores);
                format!(
                    "node {zones} has {} of the {amount} {unit} free",
                    self.free(name, zones)
                )
            }
            None => format!("the memory of node {zones} is held in another group of nodes"),
        };
        Vec::from_iter(choices.take(4).map(lack)).join(", ")
    }
}

/// The smallest first, and among equals the lowest.
fn combinations(zones: &CpuSet) -> Vec<CpuSet> {
    let numbers: Vec<_> = zones.iter().take(MOST_ZONES).collect();
    let mut all: Vec<CpuSet> = if numbers.len() <= EXHAUSTIVE {
        let members = |bits: u32| {
            numbers
                .iter()
                .enumerate()
                .filter(move |(index, _)| bits >> index & 1 == 1)
        };
        (1..1 << numbers.len())
            .map(|bits| members(bits).map(|(_, number)| *number).collect())
            .collect()
    } else {
        (1..=numbers.len())
            .flat_map(|size| numbers.windows(size))
            .map(|run| run.iter().copied().collect())
            .collect()
    };
    all.sort_by_key(CpuSet::len);
    all
}
