//! The node's own files of which pods get a copy.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::files;

/// kubelet's limit for resolv.conf.
pub const MAX_RESOLV_CONF: u64 = 10 << 20;
/// A hosts file that blocks advertising can be tens of megabytes long.
pub const MAX_HOSTS: u64 = 64 << 20;

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(files::at(path))?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!(
            "{} is larger than {} MiB",
            path.display(),
            limit >> 20
        )));
    }
    Ok(bytes)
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
