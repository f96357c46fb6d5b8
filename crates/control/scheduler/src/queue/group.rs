//! The unschedulable pods of one equivalence class, and how often their failure is reported.
//!
//! A report costs two writes for each pod. The message counts nodes, so in a busy cluster it
//! changes all the time. A changed message is therefore reported less often the larger the group
//! is, and the more often it has changed.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use plimsoll_base::Backoff;
use plimsoll_placement::QueueingHints;
use tokio::time::Instant;

use super::QueueKey;

/// Each of a group's pods adds this much to the least time between two reports.
const REPORT_INTERVAL_PER_POD: Duration = Duration::from_millis(100);
/// That time also grows with each report.
const REPORT_BACKOFF: Backoff =
    Backoff::without_jitter(Duration::from_millis(50), Duration::from_secs(300));
/// An unchanged message is reported again this often, since an event lasts only an hour.
const REPEAT_INTERVAL: Duration = Duration::from_secs(1800);

/// Why a pod doesn't fit, and when that could change.
pub(crate) struct SchedulingFailure {
    pub message: Rc<str>,
    pub hints: QueueingHints,
    /// A time at which the outcome may change without any event, such as a victim's deadline.
    pub retry_at: Option<Instant>,
}

/// When a group is next retried. The ID keeps timers with the same time apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RetryTimer {
    pub at: Instant,
    pub id: u64,
}

pub(super) struct UnschedulableGroup {
    pub pods: BTreeSet<QueueKey>,
    /// Why the last attempt failed.
    pub message: Rc<str>,
    /// The changes that the group waits for. It is emptied once one of them has happened.
    pub hints: QueueingHints,
    /// It is `None` while the group's first pod is in the active queue.
    pub retry_timer: Option<RetryTimer>,
    pub last_attempt: Instant,
    has_unreported_message: bool,
    last_report: Instant,
    report_count: u32,
}

impl UnschedulableGroup {
    /// The caller reports this first message.
    pub fn new(message: Rc<str>, now: Instant) -> Self {
        Self {
            pods: BTreeSet::new(),
            message,
            hints: QueueingHints::NONE,
            retry_timer: None,
            last_attempt: now,
            has_unreported_message: false,
            last_report: now,
            report_count: 1,
        }
    }

    pub fn is_being_retried(&self) -> bool {
        self.retry_timer.is_none()
    }

    pub fn record_failure(&mut self, failure: &SchedulingFailure, now: Instant) {
        self.has_unreported_message |= self.message != failure.message;
        self.message = failure.message.clone();
        self.hints = failure.hints;
        self.last_attempt = now;
    }

    /// Returns whether all the group's pods are due for a report, and if so counts it as made.
    pub fn take_due_report(&mut self, now: Instant) -> bool {
        let is_wanted = self.has_unreported_message || now >= self.last_report + REPEAT_INTERVAL;
        let is_due = is_wanted && now >= self.earliest_next_report();
        if is_due {
            self.has_unreported_message = false;
            self.last_report = now;
            self.report_count = self.report_count.saturating_add(1);
        }
        is_due
    }

    /// If a changed message is being held back, the time from which it may be reported.
    pub fn postponed_report(&self) -> Option<Instant> {
        self.has_unreported_message
            .then(|| self.earliest_next_report())
    }

    fn earliest_next_report(&self) -> Instant {
        let by_size = REPORT_INTERVAL_PER_POD * self.pods.len() as u32;
        self.last_report
            + REPORT_BACKOFF
                .after_failures(self.report_count)
                .max(by_size)
    }
}
