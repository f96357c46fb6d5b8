//! The controllers of the `batch` API group, whose pods run to completion.
//!
//! | Module | Job |
//! |---|---|
//! | [`job`] | Runs a Job's pods until enough have succeeded, or too many have failed |
//! | [`cron_job`] | Creates Jobs on a schedule, and deletes old ones |
//! | [`ttl_after_finished`] | Deletes a Job some time after it has finished |

// Every number here comes from an object that a user wrote.
#![cfg_attr(
    not(test),
    deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)
)]

pub mod cron_job;
pub mod job;
pub mod ttl_after_finished;
