//! Digests and secure random values.

use anyhow::{Result, anyhow};
use ring::rand::{SecureRandom, SystemRandom};

/// The SHA-256 digest, in hexadecimal.
pub fn sha256(data: impl AsRef<[u8]>) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, data.as_ref()).as_ref())
}

pub fn random_bytes(count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| anyhow!("there are no random numbers"))?;
    Ok(bytes)
}

/// A random string of an even number of hexadecimal digits.
pub fn random_hex(digits: usize) -> Result<String> {
    Ok(hex(&random_bytes(digits / 2)?))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
