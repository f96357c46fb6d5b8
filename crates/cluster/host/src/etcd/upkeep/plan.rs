//! What to do next about the size of this node's etcd member.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use serde::{Deserialize, Serialize};

use crate::etcd::space::Usage;

/// These are percentages of the quota.
const COMPACT_FROM: u64 = 65;
pub const NEARLY_FULL: u64 = 80;
const WORTH_DEFRAGMENTING: u64 = 10;
const RESERVE_ENDS_BELOW: u64 = 90;

/// Room beyond the quota, for when live objects fill it. Without room an API server can't start,
/// and nothing with a finalizer or a grace period can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reserve {
    /// The user's, or etcd's default.
    pub quota: u64,
    /// Where the reserve ends. It never moves, so a runaway writer can't make the database grow
    /// without bound.
    pub ceiling: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub usage: Usage,
    /// The quota that etcd runs with now.
    pub limit: u64,
    pub reserve: Option<Reserve>,
    /// There is history that is old enough to drop.
    pub has_old_history: bool,
    /// Nothing has changed since the last [`Step::Reclaim`], so all that is left is live.
    pub is_reclaimed: bool,
    /// Enough time has passed since the last defragmentation, during which the member answered
    /// nothing.
    pub is_rested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    CompactOldHistory,
    Defragment,
    /// Compact all history, and defragment.
    Reclaim,
    Disarm,
    /// Start etcd again with this limit.
    Restart {
        limit: u64,
        reserve: Option<Reserve>,
    },
}

pub fn reaches(bytes: u64, percent: u64, quota: u64) -> bool {
    u128::from(bytes).saturating_mul(100) >= u128::from(quota).saturating_mul(percent.into())
}

impl Situation {
    pub fn is_full(&self) -> bool {
        self.usage.no_space || self.usage.size >= self.limit
    }

    pub fn next_step(&self) -> Step {
        let quota = self.reserve.map_or(self.limit, |reserve| reserve.quota);
        if self.is_full() {
            self.rescue(quota)
        } else {
            self.prevent(quota)
        }
    }

    fn prevent(&self, quota: u64) -> Step {
        let Usage { size, in_use, .. } = self.usage;
        let is_fragmented = reaches(size.saturating_sub(in_use), WORTH_DEFRAGMENTING, quota);
        if self.reserve.is_some() && !reaches(size, RESERVE_ENDS_BELOW, quota) {
            Step::Restart {
                limit: quota,
                reserve: None,
            }
        } else if self.has_old_history && reaches(in_use, COMPACT_FROM, quota) {
            Step::CompactOldHistory
        } else if self.is_rested && is_fragmented && reaches(size, NEARLY_FULL, quota) {
            Step::Defragment
        } else {
            Step::Wait
        }
    }

    fn rescue(&self, quota: u64) -> Step {
        let size = self.usage.size;
        // With less than this, the alarm would be back at once.
        let least_room = (quota / 64).max(512 << 10);
        let has_room_below = |bound: u64| size.saturating_add(least_room) <= bound;
        let raised_limit = size.max(quota).saturating_add(least_room.saturating_mul(4));
        if self.is_rested && !self.is_reclaimed && reaches(size, NEARLY_FULL, quota) {
            return Step::Reclaim;
        }
        if has_room_below(self.reserve.map_or(quota, |reserve| reserve.ceiling)) {
            return Step::Disarm;
        }
        match self.reserve {
            _ if !self.is_reclaimed => Step::Wait,
            None => Step::Restart {
                limit: raised_limit,
                reserve: Some(Reserve {
                    quota,
                    ceiling: raised_limit,
                }),
            },
            // Past its limit, etcd refuses even the API server's deletes. The alarm stays, so
            // nothing else gets in.
            reserve if size >= self.limit => Step::Restart {
                limit: raised_limit,
                reserve,
            },
            Some(_) => Step::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Sizes are in MiB, of a quota of 128.
    fn rested(size: u64, in_use: u64, no_space: bool) -> Situation {
        let usage = Usage {
            size: size * MIB,
            in_use: in_use * MIB,
            no_space,
            ..Usage::default()
        };
        Situation {
            usage,
            limit: 128 * MIB,
            is_rested: true,
            ..Situation::default()
        }
    }

    #[test]
    fn history_goes_before_the_quota_is_reached() {
        let old = |situation| Situation {
            has_old_history: true,
            ..situation
        };
        assert_eq!(old(rested(80, 80, false)).next_step(), Step::Wait);
        assert_eq!(
            old(rested(90, 90, false)).next_step(),
            Step::CompactOldHistory
        );
        assert_eq!(rested(110, 105, false).next_step(), Step::Wait);
        assert_eq!(rested(110, 20, false).next_step(), Step::Defragment);
        assert_eq!(
            Situation {
                is_rested: false,
                ..rested(110, 20, false)
            }
            .next_step(),
            Step::Wait
        );
    }

    #[test]
    fn a_full_member_is_reclaimed_and_then_disarmed() {
        assert_eq!(rested(127, 127, true).next_step(), Step::Reclaim);
        assert_eq!(rested(200, 20, false).next_step(), Step::Reclaim);
        assert_eq!(rested(20, 20, true).next_step(), Step::Disarm);
        assert_eq!(
            Situation {
                is_reclaimed: true,
                ..rested(120, 120, true)
            }
            .next_step(),
            Step::Disarm
        );
        // History may be the cause, so this is no time for the reserve.
        assert_eq!(
            Situation {
                is_rested: false,
                ..rested(128, 128, true)
            }
            .next_step(),
            Step::Wait
        );
    }

    #[test]
    fn live_data_gets_one_reserve_which_ends_when_there_is_room_again() {
        let reserve = Some(Reserve {
            quota: 128 * MIB,
            ceiling: 136 * MIB,
        });
        let live = |size, no_space| Situation {
            is_reclaimed: true,
            ..rested(size, size, no_space)
        };
        assert_eq!(
            live(127, true).next_step(),
            Step::Restart {
                limit: 136 * MIB,
                reserve
            }
        );
        let step = |size, no_space| {
            Situation {
                limit: 136 * MIB,
                reserve,
                ..live(size, no_space)
            }
            .next_step()
        };
        assert_eq!(step(127, true), Step::Disarm);
        assert_eq!(step(135, true), Step::Wait);
        assert_eq!(
            step(137, true),
            Step::Restart {
                limit: 145 * MIB,
                reserve
            }
        );
        assert_eq!(
            Situation {
                limit: 145 * MIB,
                reserve,
                ..live(137, true)
            }
            .next_step(),
            Step::Wait
        );
        assert_eq!(step(120, false), Step::Wait);
        assert_eq!(
            step(100, false),
            Step::Restart {
                limit: 128 * MIB,
                reserve: None
            }
        );
    }

    #[test]
    fn whatever_the_sizes_a_full_member_ends_up_able_to_delete() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut bytes = move || (random.u64(..) >> random.u32(2..64)).max(1);
        for _ in 0..20_000 {
            let (live, history, limit) = (bytes(), bytes(), bytes());
            let usage = Usage {
                size: live + history,
                in_use: live + history,
                no_space: true,
                ..Usage::default()
            };
            let mut now = Situation {
                usage,
                limit,
                is_rested: true,
                ..Situation::default()
            };
            for _ in 0..6 {
                match now.next_step() {
                    Step::Reclaim => {
                        (now.usage.size, now.usage.in_use, now.is_reclaimed) = (live, live, true)
                    }
                    Step::Disarm => now.usage.no_space = false,
                    Step::Restart { limit, reserve } => (now.limit, now.reserve) = (limit, reserve),
                    _ => {}
                }
            }
            assert!(now.usage.size < now.limit, "{now:?}");
            assert!(!now.usage.no_space || limit < 4 * MIB, "{now:?}");
        }
    }
}
