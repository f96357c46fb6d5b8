//! Finds the Unix sockets that are in a directory or below it, or that appear there later.

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use futures::StreamExt;
use inotify::{EventMask, EventStream, Inotify, WatchDescriptor, WatchMask};

/// A watch of a directory and all below it. As under kubelet, a socket whose name starts with a
/// dot is passed over, so a plugin can create its socket under such a name and then rename it.
pub(crate) struct SocketWatch {
    events: EventStream<[u8; 512]>,
    directories: HashMap<WatchDescriptor, PathBuf>,
    /// Sockets that have been seen and are yet to be returned.
    found: Vec<PathBuf>,
}

impl SocketWatch {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let mut watch = Self {
            events: Inotify::init()?.into_event_stream([0; 512])?,
            directories: HashMap::new(),
            found: Vec::new(),
        };
        watch.add_directory(directory)?;
        Ok(watch)
    }

    /// Waits for the next socket. One that appears together with its directory may come twice.
    pub async fn next(&mut self) -> Option<PathBuf> {
        while self.found.is_empty() {
            let event = self.events.next().await?.ok()?;
            if event.mask.contains(EventMask::IGNORED) {
                self.directories.remove(&event.wd);
            } else if let (Some(directory), Some(name)) =
                (self.directories.get(&event.wd), event.name)
            {
                self.visit(directory.join(name));
            }
        }
        self.found.pop()
    }

    /// The watch comes before the listing, so that nothing can appear unseen between the two.
    fn add_directory(&mut self, directory: &Path) -> io::Result<()> {
        let mask = WatchMask::CREATE | WatchMask::MOVED_TO;
        let descriptor = self.events.watches().add(directory, mask)?;
        self.directories.insert(descriptor, directory.to_owned());
        for entry in fs::read_dir(directory)?.flatten() {
            self.visit(entry.path());
        }
        Ok(())
    }

    fn visit(&mut self, path: PathBuf) {
        let name = path.file_name().unwrap_or_default();
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        if is_socket(&path) && !is_hidden {
            self.found.push(path);
        } else if path.symlink_metadata().is_ok_and(|it| it.is_dir())
            && let Err(error) = self.add_directory(&path)
        {
            tracing::warn!("can't watch {} for plugins: {error}", path.display());
        }
    }
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket())
}

/// Lists the Unix sockets that are directly in a directory. One that can't be read has none.
pub(crate) fn sockets_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| is_socket(path))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn sockets_are_found_at_any_depth_unless_their_name_starts_with_a_dot() {
        let root = tempfile::tempdir().unwrap();
        let create = |name| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            UnixListener::bind(&path).unwrap();
            path
        };
        let existing = create("old/a.sock");
        let mut watch = SocketWatch::new(root.path()).unwrap();
        assert_eq!(watch.next().await, Some(existing));

        for name in ["b.sock", "old/c.sock", "new/deep/d.sock", "new/deep/e.sock"] {
            let path = create(name);
            assert_eq!(watch.next().await, Some(path));
        }

        let hidden = create(".f.sock");
        let visible = create("g.sock");
        assert_eq!(watch.next().await, Some(visible));
        let renamed = root.path().join("f.sock");
        fs::rename(hidden, &renamed).unwrap();
        assert_eq!(watch.next().await, Some(renamed));
    }
}
