//! Tracks how long each image has been on the node and when it was last used, and from that which
//! images garbage collection may remove. It does no I/O.

use std::{collections::HashMap, time::Duration};

use plimsoll_cri::v1::Image;
use plimsoll_node_host::machine::Filesystem;
use tokio::time::Instant;

/// The runtime records neither of these times, so both start anew when the agent restarts. They do
/// under kubelet too.
#[derive(Clone, Copy, Debug)]
struct ImageRecord {
    first_seen: Instant,
    last_used: Option<Instant>,
}

/// A record for each image on the node, by the image's ID.
#[derive(Default)]
pub struct ImageRecords(HashMap<String, ImageRecord>);

/// The settings `imageMinimumGCAge` and `imageMaximumGCAge`.
#[derive(Clone, Copy)]
pub struct GcAges {
    pub minimum: Duration,
    pub maximum: Option<Duration>,
}

/// An image that may be removed.
#[derive(Debug)]
pub struct GcCandidate<'a> {
    pub image: &'a Image,
    /// Whether it has been unused for the maximum age. It then goes even if the disk has room.
    pub is_expired: bool,
}

impl ImageRecords {
    /// Takes in a list of all images, which was requested at `requested_at` and arrived at `now`.
    pub fn record_list(&mut self, images: &[Image], requested_at: Instant, now: Instant) {
        let mut unlisted = std::mem::take(&mut self.0);
        for image in images {
            let record = unlisted.remove(&image.id).unwrap_or(ImageRecord {
                first_seen: now,
                last_used: None,
            });
            self.0.insert(image.id.clone(), record);
        }
        // An image that isn't listed is gone, unless it was pulled too late to be in the list.
        unlisted.retain(|_, record| record.first_seen >= requested_at);
        self.0.extend(unlisted);
    }

    /// Records that a container uses the image `id`. Returns whether the image is new.
    pub fn record_use(&mut self, id: &str, now: Instant) -> bool {
        let first_seen = self.0.get(id).map(|record| record.first_seen);
        let record = ImageRecord {
            first_seen: first_seen.unwrap_or(now),
            last_used: Some(now),
        };
        self.0.insert(id.to_owned(), record);
        first_seen.is_none()
    }

    pub fn was_used_since(&self, id: &str, time: Instant) -> bool {
        self.0
            .get(id)
            .is_some_and(|record| record.last_used >= Some(time))
    }

    /// Returns those of the `unused` images that are old enough to go, in kubelet's order: the
    /// expired ones, then those that were never used, and then the longest unused.
    ///
    /// The minimum age counts from an image's arrival. If it counted from the last use, the image
    /// of a pod that was just evicted would be kept. The disk would stay full, and the next pod
    /// would be evicted too.
    pub fn candidates<'a>(
        &self,
        unused: &[&'a Image],
        ages: GcAges,
        now: Instant,
    ) -> Vec<GcCandidate<'a>> {
        let mut old_enough: Vec<_> = unused
            .iter()
            .filter_map(|image| Some((*image, *self.0.get(&image.id)?)))
            .filter(|(_, record)| now.duration_since(record.first_seen) >= ages.minimum)
            .collect();
        old_enough.sort_by_key(|(_, record)| (record.last_used, record.first_seen));
        let mut candidates = Vec::new();
        for (image, record) in old_enough {
            let unused_for = now.duration_since(record.last_used.unwrap_or(record.first_seen));
            let is_expired = ages.maximum.is_some_and(|maximum| unused_for > maximum);
            candidates.push(GcCandidate { image, is_expired });
        }
        // The expired images go in any case, and that may free enough to spare the others.
        candidates.sort_by_key(|candidate| !candidate.is_expired);
        candidates
    }
}

/// Returns how many bytes must be freed to bring the disk's use down to `low` percent. That is zero
/// until its use reaches `high` percent.
pub fn bytes_to_free(disk: Filesystem, high: u8, low: u8) -> u64 {
    let capacity = u128::from(disk.capacity_bytes);
    let available = u128::from(disk.available_bytes);
    let Some(percent_free) = available.saturating_mul(100).checked_div(capacity) else {
        return 0;
    };
    // A threshold of 100 turns collection off.
    if high >= 100 || percent_free.saturating_add(high.into()) > 100 {
        return 0;
    }
    let target = capacity.saturating_mul(100u8.saturating_sub(low).into()) / 100;
    target
        .saturating_sub(available)
        .try_into()
        .unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULTS: GcAges = GcAges {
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
        records: &ImageRecords,
        images: &'a [Image],
        ages: GcAges,
        now: Instant,
    ) -> Vec<(&'a str, bool)> {
        let candidates = records.candidates(&Vec::from_iter(images), ages, now);
        candidates
            .iter()
            .map(|candidate| (candidate.image.id.as_str(), candidate.is_expired))
            .collect()
    }

    #[test]
    fn an_old_image_may_go_a_second_after_its_last_use_and_a_new_one_may_not() {
        let mut records = ImageRecords::default();
        let start = Instant::now();
        let all = images(["old", "new"]);
        let at = |seconds| start + Duration::from_secs(seconds);
        records.record_list(&all[..1], at(0), at(0));
        records.record_list(&all, at(900), at(900));
        records.record_use("old", at(999));
        assert_eq!(chosen(&records, &all, DEFAULTS, at(1000)), [("old", false)]);
    }

    #[test]
    fn the_expired_go_first_then_the_never_used_then_the_longest_unused() {
        let mut records = ImageRecords::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let all = images(["recent", "earlier", "expired", "never"]);
        records.record_list(&all[..3], at(0), at(0));
        records.record_list(&all, at(800), at(800));
        for (id, seconds) in [("recent", 900), ("earlier", 700), ("expired", 100)] {
            records.record_use(id, at(seconds));
        }
        let ages = GcAges {
            maximum: Some(Duration::from_secs(600)),
            ..DEFAULTS
        };
        let expected = [
            ("expired", true),
            ("never", false),
            ("earlier", false),
            ("recent", false),
        ];
        assert_eq!(chosen(&records, &all, ages, at(1000)), expected);
    }

    #[test]
    fn an_image_that_went_away_is_new_when_it_returns_but_a_late_list_forgets_no_pull() {
        let mut records = ImageRecords::default();
        let start = Instant::now();
        let all = images(["returned"]);
        let at = |seconds| start + Duration::from_secs(seconds);
        records.record_list(&all, at(0), at(0));
        records.record_use("pulled", at(501));
        records.record_list(&[], at(500), at(502));
        assert!(records.was_used_since("pulled", at(500)));
        records.record_list(&all, at(990), at(990));
        assert_eq!(chosen(&records, &all, DEFAULTS, at(1000)), []);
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
            [160, 159, 0].map(|available| bytes_to_free(disk(1000, available), 85, 80)),
            [0, 41, 200]
        );
        assert_eq!(
            [
                bytes_to_free(disk(1000, 0), 100, 80),
                bytes_to_free(disk(0, 0), 85, 80)
            ],
            [0, 0]
        );
        assert_eq!(bytes_to_free(disk(u64::MAX, 0), 85, 0), u64::MAX);
    }
}
