//! What to do next about the size of this node's etcd member. It does no I/O.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use crate::etcd::{DatabaseUsage, QuotaReserve};

// These are percentages of the quota.
const COMPACT_FROM: u64 = 65;
pub const NEARLY_FULL: u64 = 80;
const WORTH_DEFRAGMENTING: u64 = 10;
const RESERVE_ENDS_BELOW: u64 = 90;

/// All that the decision depends on.
#[derive(Clone, Debug, Default)]
pub struct QuotaState {
    pub usage: DatabaseUsage,
    /// The quota that etcd runs with now, including any reserve.
    pub limit: u64,
    pub reserve: Option<QuotaReserve>,
    /// There is history that is old enough to drop.
    pub has_old_history: bool,
    /// Nothing has been written since the last [`QuotaAction::Reclaim`], so the database holds only
    /// live objects.
    pub is_reclaimed: bool,
    /// Enough time has passed since the last defragmentation, during which the member answered
    /// nothing.
    pub is_rested: bool,
}

/// The next thing to do to the member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaAction {
    Wait,
    CompactOldHistory,
    Defragment,
    /// Compact all history, and defragment.
    Reclaim,
    /// Clear the `NOSPACE` alarm.
    Disarm,
    /// Restart etcd with this limit as its quota.
    Restart {
        limit: u64,
        reserve: Option<QuotaReserve>,
    },
}

/// Whether `bytes` is at least `percent` of `quota`.
pub fn reaches(bytes: u64, percent: u64, quota: u64) -> bool {
    u128::from(bytes).saturating_mul(100) >= u128::from(quota).saturating_mul(percent.into())
}

impl QuotaState {
    pub fn is_full(&self) -> bool {
        self.usage.no_space || self.usage.size >= self.limit
    }

    pub fn next_action(&self) -> QuotaAction {
        let quota = self.reserve.map_or(self.limit, |reserve| reserve.quota);
        if self.is_full() {
            self.rescue(quota)
        } else {
            self.prevent(quota)
        }
    }

    /// The action for a member that still has space.
    fn prevent(&self, quota: u64) -> QuotaAction {
        let DatabaseUsage { size, in_use, .. } = self.usage;
        let is_fragmented = reaches(size.saturating_sub(in_use), WORTH_DEFRAGMENTING, quota);
        if self.reserve.is_some() && !reaches(size, RESERVE_ENDS_BELOW, quota) {
            QuotaAction::Restart {
                limit: quota,
                reserve: None,
            }
        } else if self.has_old_history && reaches(in_use, COMPACT_FROM, quota) {
            QuotaAction::CompactOldHistory
        } else if self.is_rested && is_fragmented && reaches(size, NEARLY_FULL, quota) {
            QuotaAction::Defragment
        } else {
            QuotaAction::Wait
        }
    }

    /// The action for a member that is full.
    fn rescue(&self, quota: u64) -> QuotaAction {
        let size = self.usage.size;
        // With less free space than this, the alarm would be raised again at once.
        let least_room = (quota / 64).max(512 << 10);
        let has_room_below = |bound: u64| size.saturating_add(least_room) <= bound;
        let raised_limit = size.max(quota).saturating_add(least_room.saturating_mul(4));
        if self.is_rested && !self.is_reclaimed && reaches(size, NEARLY_FULL, quota) {
            return QuotaAction::Reclaim;
        }
        if has_room_below(self.reserve.map_or(quota, |reserve| reserve.ceiling)) {
            return QuotaAction::Disarm;
        }
        match self.reserve {
            _ if !self.is_reclaimed => QuotaAction::Wait,
            None => QuotaAction::Restart {
                limit: raised_limit,
                reserve: Some(QuotaReserve {
                    quota,
                    ceiling: raised_limit,
                }),
            },
            // Past its limit, etcd refuses even the API server's deletes, so the limit is raised.
            // The alarm stays armed, so no other write gets in.
            reserve if size >= self.limit => QuotaAction::Restart {
                limit: raised_limit,
                reserve,
            },
            Some(_) => QuotaAction::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Sizes are in MiB, and the quota is 128.
    fn rested(size: u64, in_use: u64, no_space: bool) -> QuotaState {
        let usage = DatabaseUsage {
            size: size * MIB,
            in_use: in_use * MIB,
            no_space,
            ..DatabaseUsage::default()
        };
        QuotaState {
            usage,
            limit: 128 * MIB,
            is_rested: true,
            ..QuotaState::default()
        }
    }

    #[test]
    fn history_goes_before_the_quota_is_reached() {
        let old = |state| QuotaState {
            has_old_history: true,
            ..state
        };
        assert_eq!(old(rested(80, 80, false)).next_action(), QuotaAction::Wait);
        assert_eq!(
            old(rested(90, 90, false)).next_action(),
            QuotaAction::CompactOldHistory
        );
        assert_eq!(rested(110, 105, false).next_action(), QuotaAction::Wait);
        assert_eq!(
            rested(110, 20, false).next_action(),
            QuotaAction::Defragment
        );
        assert_eq!(
            QuotaState {
                is_rested: false,
                ..rested(110, 20, false)
            }
            .next_action(),
            QuotaAction::Wait
        );
    }

    #[test]
    fn a_full_member_is_reclaimed_and_then_disarmed() {
        assert_eq!(rested(127, 127, true).next_action(), QuotaAction::Reclaim);
        assert_eq!(rested(200, 20, false).next_action(), QuotaAction::Reclaim);
        assert_eq!(rested(20, 20, true).next_action(), QuotaAction::Disarm);
        assert_eq!(
            QuotaState {
                is_reclaimed: true,
                ..rested(120, 120, true)
            }
            .next_action(),
            QuotaAction::Disarm
        );
        // History may be what fills it, so it gets no reserve yet.
        assert_eq!(
            QuotaState {
                is_rested: false,
                ..rested(128, 128, true)
            }
            .next_action(),
            QuotaAction::Wait
        );
    }

    #[test]
    fn live_data_gets_one_reserve_which_ends_when_there_is_room_again() {
        let reserve = Some(QuotaReserve {
            quota: 128 * MIB,
            ceiling: 136 * MIB,
        });
        let live = |size, no_space| QuotaState {
            is_reclaimed: true,
            ..rested(size, size, no_space)
        };
        assert_eq!(
            live(127, true).next_action(),
            QuotaAction::Restart {
                limit: 136 * MIB,
                reserve
            }
        );
        let step = |size, no_space| {
            QuotaState {
                limit: 136 * MIB,
                reserve,
                ..live(size, no_space)
            }
            .next_action()
        };
        assert_eq!(step(127, true), QuotaAction::Disarm);
        assert_eq!(step(135, true), QuotaAction::Wait);
        assert_eq!(
            step(137, true),
            QuotaAction::Restart {
                limit: 145 * MIB,
                reserve
            }
        );
        assert_eq!(
            QuotaState {
                limit: 145 * MIB,
                reserve,
                ..live(137, true)
            }
            .next_action(),
            QuotaAction::Wait
        );
        assert_eq!(step(120, false), QuotaAction::Wait);
        assert_eq!(
            step(100, false),
            QuotaAction::Restart {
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
            let live = bytes();
            let history = bytes();
            let limit = bytes();
            let usage = DatabaseUsage {
                size: live + history,
                in_use: live + history,
                no_space: true,
                ..DatabaseUsage::default()
            };
            let mut now = QuotaState {
                usage,
                limit,
                is_rested: true,
                ..QuotaState::default()
            };
            for _ in 0..6 {
                match now.next_action() {
                    QuotaAction::Reclaim => {
                        now.usage.size = live;
                        now.usage.in_use = live;
                        now.is_reclaimed = true;
                    }
                    QuotaAction::Disarm => now.usage.no_space = false,
                    QuotaAction::Restart { limit, reserve } => {
                        now.limit = limit;
                        now.reserve = reserve;
                    }
                    _ => {}
                }
            }
            assert!(now.usage.size < now.limit, "{now:?}");
            assert!(!now.usage.no_space || limit < 4 * MIB, "{now:?}");
        }
    }
}
