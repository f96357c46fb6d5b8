//! Which of the node's file systems holds what. That decides what helps when one of them runs low.

use super::signal::FsKind;

/// The device number of each file system. Equal numbers mean one file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filesystems {
    /// Holds volumes and logs.
    pub nodefs: u64,
    pub imagefs: u64,
    /// Holds containers' writable layers. It differs from imagefs only if the runtime splits its
    /// storage, as CRI-O can.
    pub containerfs: u64,
}

/// What a file system holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FsContents {
    pub volumes_and_logs: bool,
    /// Containers' writable layers.
    pub layers: bool,
    pub images: bool,
}

impl Filesystems {
    pub fn contents(self, disk: FsKind) -> FsContents {
        let device = match disk {
            FsKind::Node => self.nodefs,
            FsKind::Image => self.imagefs,
            FsKind::Container => self.containerfs,
        };
        FsContents {
            volumes_and_logs: device == self.nodefs,
            layers: device == self.containerfs,
            images: device == self.imagefs,
        }
    }

    /// Whether the runtime keeps images or writable layers outside nodefs.
    pub fn has_dedicated_imagefs(self) -> bool {
        self.imagefs != self.nodefs || self.containerfs != self.nodefs
    }

    /// Whether the writable layers are on a file system that no other signal covers.
    pub fn has_dedicated_containerfs(self) -> bool {
        self.containerfs != self.nodefs && self.containerfs != self.imagefs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_split_store_writable_layers_count_where_they_are() {
        let held = |[nodefs, imagefs, containerfs]: [u64; 3], disk| {
            let contents = Filesystems {
                nodefs,
                imagefs,
                containerfs,
            }
            .contents(disk);
            [contents.volumes_and_logs, contents.layers, contents.images]
        };
        let single = [1, 1, 1];
        let dedicated = [1, 2, 2];
        let split = [1, 2, 1];
        let three = [1, 2, 3];
        assert_eq!(
            [held(single, FsKind::Node), held(single, FsKind::Image)],
            [[true; 3]; 2]
        );
        assert_eq!(held(dedicated, FsKind::Node), [true, false, false]);
        assert_eq!(held(dedicated, FsKind::Image), [false, true, true]);
        assert_eq!(held(split, FsKind::Node), [true, true, false]);
        assert_eq!(held(split, FsKind::Image), [false, false, true]);
        assert_eq!(held(three, FsKind::Container), [false, true, false]);
    }
}
