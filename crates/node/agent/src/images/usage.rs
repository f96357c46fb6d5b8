//! How long each image has been on the node and in use, and so which ones garbage collection may
//! remove.

use std::{collections::HashMap, time::Duration};

use plimsoll_cri::v1::Image;
use plimsoll_node_host::machine::Filesystem;
use tokio::time::Instant;

/// The runtime records neither of these times, so both start anew with the agent, as they do with
/// kubelet.
#[derive(Clone, Copy, Debug)]
struct Record {
    first_seen: Instant,
    last_used: Option<Instant>,
}

/// By image ID.
#[derive(Default)]
pub struct Usage(HashMap<String, Record>);

/// The settings `imageMinimumGCAge` and `imageMaximumGCAge`.
#[derive(Clone, Copy)]
pub struct Ages {
    pub minimum: Duration,
    pub maximum: Option<Duration>,
}

/// An image that may be removed.
#[derive(Debug)]
pub struct Candidate<'a> {
    pub image: &'a Image,
    /// It has been unused for the maximum age, so it goes even if there is room.
    pub is_expired: bool,
}

impl Usage {
    /// Takes in a list of all images, which was asked for at `asked` and arrived at `now`.
    pub fn note_listed(&mut self, images: &[Image], asked: Instant, now: Instant) {
        let mut before = std::mem::take(&mut self.0);
        for image in images {
            let record = before.remove(&image.id).unwrap_or(Record {
                first_seen: now,
                last_used: None,
            });
            self.0.insert(image.id.clone(), record);
        }
        // These were pulled too late to be in the list.
        self.0.extend(
            before
                .into_iter()
                .filter(|(_, record)| record.first_seen >= asked),
        );
    }

    /// Says whether the image is new.
    pub fn note_used(&mut self, id: &str, now: Instant) -> bool {
        let first_seen = self.0.get(id).map(|record| record.first_seen);
        self.0.insert(
            id.to_owned(),
            Record {
                first_seen: first_seen.unwrap_or(now),
                last_used: Some(now),
            },
        );
        first_seen.is_none()
    }

    pub fn was_used_since(&self, id: &str, time: Instant) -> bool {
        self.0
            .get(id)
            .is_some_and(|record| record.last_used >= Some(time))
    }

    /// Those of the `unused` images that are old enough to go, in kubelet's order: the ones that
    /// were never used, and then the longest unused.
    ///
    /// The minimum age counts from an image's arrival. Counted from its last use, it would keep the
    /// image of a pod that was just evicted, so the disk would stay full and the next pod would be
    /// evicted too.
    pub fn candidates<'a>(
        &self,
        unused: &[&'a Image],
        ages: Ages,
        now: Instant,
    ) -> Vec<Candidate<'a>> {
        let mut known: Vec<_> = unused
            .iter()
            .filter_map(|image| Some((*image, *self.0.get(&image.id)?)))
            .collect();
        known.retain(|(_, record)| now.duration_since(record.first_seen) >= ages.minimum);
        known.sort_by_key(|(_, record)| (record.last_used, record.first_seen));
        let mut candidates = Vec::from_iter(known.into_iter().map(|(image, record)| {
            let unused_for = now.duration_since(record.last_used.unwrap_or(record.first_seen));
            Candidate {
                image,
                is_expired: ages.maximum.is_some_and(|maximum| unused_for > maximum),
            }
        }));
        // Those that go in any case may free enough to spare the others.
        candidates.sort_by_key(|candidate| !candidate.is_expired);
        candidates
    }
}

/// The bytes to free to get from the `high` percentage of use, if that is reached, down to the
/// `low` one.
pub fn excess(disk: Filesystem, high: u8, low: u8) -> u64 {
    let (capacity, available) = (
        u128::from(disk.capacity_bytes),
        u128::from(disk.available_bytes),
    );
    let Some(percent_free) = available.saturating_mul(100).checked_div(capacity) else {
        return 0;
    };
    // A threshold of 100 turns collection off.
    if high >= 100 || percent_free.saturating_add(high.into()) > 100 {
        return 0;
    }
    let to_be_free = capacity.saturating_mul(100u8.saturating_sub(low).into()) / 100;
    to_be_free
        .saturating_sub(available)
        .try_into()
        .unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: Ages = Ages {
        minimum: Duration::from_secs(120),
        maximum: None,
    };

    fn images<const N: usize>(ids: [&str; N]) -> [Image; N] {
        ids.map(|id| Image {
            id: id.into(),
            ..Image::default()
        })
    }

    fn chosen<'a>(
        usage: &Usage,
        images: &'a [Image],
        ages: Ages,
        now: Instant,
    ) -> Vec<(&'a str, bool)> {
        let candidates = usage.candidates(&Vec::from_iter(images), ages, now);
        candidates
            .iter()
            .map(|candidate| (candidate.image.id.as_str(), candidate.is_expired))
            .collect()
    }

    #[test]
    fn an_old_image_may_go_a_second_after_its_last_use_and_a_new_one_may_not() {
        let (mut usage, start, all) = (Usage::default(), Instant::now(), images(["old", "new"]));
        let at = |seconds| start + Duration::from_secs(seconds);
        usage.note_listed(&all[..1], at(0), at(0));
        usage.note_listed(&all, at(900), at(900));
        usage.note_used("old", at(999));
        assert_eq!(chosen(&usage, &all, DEFAULTS, at(1000)), [("old", false)]);
    }

    #[test]
    fn the_expired_go_first_then_the_never_used_then_the_longest_unused() {
        let (mut usage, start) = (Usage::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let all = images(["recent", "earlier", "expired", "never"]);
        usage.note_listed(&all[..3], at(0), at(0));
        usage.note_listed(&all, at(800), at(800));
        for (id, seconds) in [("recent", 900), ("earlier", 700), ("expired", 100)] {
            usage.note_used(id, at(seconds));
        }
        let ages = Ages {
            maximum: Some(Duration::from_secs(600)),
            ..DEFAULTS
        };
        let expected = [
            ("expired", true),
            ("never", false),
            ("earlier", false),
            ("recent", false),
        ];
        assert_eq!(chosen(&usage, &all, ages, at(1000)), expected);
    }

    #[test]
    fn an_image_that_went_away_is_new_when_it_returns_but_a_late_list_forgets_no_pull() {
        let (mut usage, start, all) = (Usage::default(), Instant::now(), images(["returned"]));
        let at = |seconds| start + Duration::from_secs(seconds);
        usage.note_listed(&all, at(0), at(0));
        usage.note_used("pulled", at(501));
        usage.note_listed(&[], at(500), at(502));
        assert!(usage.was_used_since("pulled", at(500)));
        usage.note_listed(&all, at(990), at(990));
        assert_eq!(chosen(&usage, &all, DEFAULTS, at(1000)), []);
    }

    #[test]
    fn thresholds_are_rounded_as_in_kubelet() {
        let disk = |capacity_bytes, available_bytes| Filesystem {
            capacity_bytes,
            available_bytes,
            free_bytes: 0,
            inodes: 0,
            free_inodes: 0,
        };
        assert_eq!(
            [160, 159, 0].map(|available| excess(disk(1000, available), 85, 80)),
            [0, 41, 200]
        );
        assert_eq!(
            [excess(disk(1000, 0), 100, 80), excess(disk(0, 0), 85, 80)],
            [0, 0]
        );
        assert_eq!(excess(disk(u64::MAX, 0), 85, 0), u64::MAX);
    }
}
