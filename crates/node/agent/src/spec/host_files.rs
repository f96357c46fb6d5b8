//! Reads the host's `resolv.conf` and `hosts` files, of which pods get a copy.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

/// kubelet's limit for resolv.conf.
pub const MAX_RESOLV_CONF: u64 = 10 << 20;
/// A hosts file that blocks advertising can be tens of megabytes long.
pub const MAX_HOSTS: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HostFileError {
    #[error("{path}: {source}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{path} is larger than {} MiB", max_bytes >> 20)]
    TooLarge { path: PathBuf, max_bytes: u64 },
}

/// Reads a file of up to `max_bytes`. It may be a device, such as `/dev/null`.
pub fn read(path: &Path, max_bytes: u64) -> Result<Vec<u8>, HostFileError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| {
        file.take(max_bytes.saturating_add(1))
            .read_to_end(&mut bytes)
    });
    let path = path.to_owned();
    match read {
        Err(source) => Err(HostFileError::Unreadable { path, source }),
        Ok(count) if count as u64 > max_bytes => Err(HostFileError::TooLarge { path, max_bytes }),
        Ok(_) => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_and_an_empty_device_is_not() {
        let read = |path| read(Path::new(path), MAX_RESOLV_CONF).map_err(|error| error.to_string());
        assert_eq!(
            read("/dev/zero").unwrap_err(),
            "/dev/zero is larger than 10 MiB"
        );
        assert_eq!(read("/dev/null").unwrap(), b"");
    }
}
