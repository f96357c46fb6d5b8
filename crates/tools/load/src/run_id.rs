//! The UUID of a run, which marks everything that the run creates.

use anyhow::{Context, Result};

/// The label whose value is the run's UUID. The clean-up finds the run's objects by it.
pub const RUN_LABEL: &str = "plimsoll.io/load";

/// A random UUID, of version 4.
pub fn new_uuid() -> Result<String> {
    let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let mut bytes = random
        .ok()
        .context("the kernel gave no random numbers")?
        .expose();
    // These bits give the UUID's version and variant.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
    Ok(groups.join("-"))
}

/// The part of a run's UUID that goes into objects' names.
pub fn short_id(run: &str) -> &str {
    run.split('-').next().unwrap_or(run)
}

/// The label selector for a run's objects.
pub fn selector(run: &str) -> String {
    format!("{RUN_LABEL}={run}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uuids_are_random_and_of_version_4() {
        let uuid = new_uuid().unwrap();
        let lengths: Vec<_> = uuid.split('-').map(str::len).collect();
        assert_eq!(lengths, [8, 4, 4, 4, 12]);
        assert_eq!(&uuid[14..15], "4");
        assert_ne!(uuid, new_uuid().unwrap());
    }
}
