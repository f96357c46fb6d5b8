//! What all controllers that own pods share.
//!
//! | Module | Job | Upstream's name |
//! |---|---|---|
//! | [`control`] | Creates and deletes an owner's pods | `PodControl`, `slowStartBatch` |
//! | [`names`] | Names new pods | `generateName` |
//! | [`ownership`] | Adopts and releases objects | `ControllerRefManager` |
//! | [`ranking`] | Chooses the pods to delete in a scale-down | `ActivePodsWithRanks` |
//! | [`readiness`] | Counts the pods that are ready and available | `IsPodAvailable` |
//! | [`batching`] | Lets one reconcile serve many changes to pods | `SyncJobBatchPeriod` |

// Every number here comes from an object that a user wrote.
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

pub mod batching;
pub mod control;
pub mod names;
pub mod ownership;
pub mod ranking;
pub mod readiness;
