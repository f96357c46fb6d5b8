//! Workloads of any objects, which are created once for each iteration.
//!
//! Their templates come from the user's files (`manifests.rs`, with `variables.rs`) or from
//! `vertical.rs`. `plan.rs` works out what they amount to, `driver.rs` creates them, and
//! `expectations.rs` matches the pods that appear to the objects that led to them.

mod driver;
mod expectations;
mod kinds;
pub mod manifests;
mod plan;
mod variables;
pub mod vertical;

pub use self::driver::run;
pub use self::plan::{IterationCounts, Template, Workload};
