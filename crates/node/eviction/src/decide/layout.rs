//! Which of the node's file systems holds what, and so what helps when one of them runs short.

use super::signal::Disk;

/// The device number of each file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Holds volumes and logs.
    pub node: u64,
    pub images: u64,
    /// Holds containers' writable layers. It differs from the images' only in a split store, which
    /// CRI-O can have.
    pub containers: u64,
}

/// What a file system holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub volumes_and_logs: bool,
    pub layers: bool,
    pub images: bool,
}

impl Layout {
    pub fn contents(self, disk: Disk) -> Contents {
        let device = match disk {
            Disk::Node => self.node,
            Disk::Images => self.images,
            Disk::Containers => self.containers,
        };
        Contents {
            volumes_and_logs: device == self.node,
            layers: device == self.containers,
            images: device == self.images,
        }
    }

    /// Whether the runtime keeps anything apart from the node's files.
    pub fn is_dedicated(self) -> bool {
        self.images != self.node || self.containers != self.node
    }

    /// Whether the writable layers are on a file system that no other signal watches.
    pub fn has_own_container_disk(self) -> bool {
        self.containers != self.node && self.containers != self.images
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_split_store_writable_layers_count_where_they_are() {
        let held = |[node, images, containers]: [u64; 3], disk| {
            let Contents {
                volumes_and_logs,
                layers,
                images,
            } = Layout {
                node,
                images,
                containers,
            }
            .contents(disk);
            [volumes_and_logs, layers, images]
        };
        let (single, dedicated, split, three) = ([1, 1, 1], [1, 2, 2], [1, 2, 1], [1, 2, 3]);
        assert_eq!(
            [held(single, Disk::Node), held(single, Disk::Images)],
            [[true; 3]; 2]
        );
        assert_eq!(held(dedicated, Disk::Node), [true, false, false]);
        assert_eq!(held(dedicated, Disk::Images), [false, true, true]);
        assert_eq!(held(split, Disk::Node), [true, true, false]);
        assert_eq!(held(split, Disk::Images), [false, false, true]);
        assert_eq!(held(three, Disk::Containers), [false, true, false]);
    }
}
