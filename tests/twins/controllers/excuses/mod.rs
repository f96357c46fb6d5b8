//! Recognises the differences that we intend, each by its row in the table.
//!
//! Each test here is as narrow as it can be, since it would hide a fault of the same look.

mod overlook;
mod parting;

use plimsoll_harness::*;
use plimsoll_twins::compare::Difference;

pub use self::overlook::overlook;
pub use self::parting::parting;

fn kind_of(difference: &Difference) -> &str {
    let kind = difference.path.split('/').next().unwrap_or_default();
    kind.trim_start_matches("deleted ")
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}
