//! Reads a cgroup's disk I/O, and the traffic of a network namespace.

use plimsoll_node_host::cgroups::Version;

use super::{Cgroup, text};

/// What a cgroup has read from and written to one block device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskTraffic {
    /// The device's `MAJOR:MINOR`, or its path once that has been looked up.
    pub device: String,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub reads: u64,
    pub writes: u64,
}

/// The counters of one network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub received: Flow,
    pub sent: Flow,
}

/// An interface's counters for one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub bytes: u64,
    pub packets: u64,
    pub errors: u64,
    pub dropped: u64,
}

impl Cgroup {
    /// cgroup v1 can't tell whose cached writes the kernel flushes, so there only direct and
    /// synchronous writes count.
    pub(crate) fn disk_traffic(&self) -> Option<Vec<DiskTraffic>> {
        if self.version() == Version::V2 {
            return self.read("blkio", "io.stat", |text| {
                Some(text.lines().filter_map(v2_device).collect())
            });
        }
        let read_bytes = |text: &str| {
            let used = v1_devices(text).filter(|(_, read, written)| read + written > 0);
            let devices = used.map(|(device, read_bytes, written_bytes)| DiskTraffic {
                device: device.into(),
                read_bytes,
                written_bytes,
                ..DiskTraffic::default()
            });
            Some(Vec::from_iter(devices))
        };
        let mut devices = self.read(
            "blkio",
            "blkio.throttle.io_service_bytes_recursive",
            read_bytes,
        )?;
        if !devices.is_empty() {
            self.read("blkio", "blkio.throttle.io_serviced_recursive", |text| {
                for (name, reads, writes) in v1_devices(text) {
                    for device in devices.iter_mut().filter(|device| device.device == name) {
                        device.reads = reads;
                        device.writes = writes;
                    }
                }
                Some(())
            });
        }
        Some(devices)
    }
}

fn v2_device(line: &str) -> Option<DiskTraffic> {
    let value = |key| {
        line.split(' ')
            .find_map(|word| text::number(word.strip_prefix(key)?))
    };
    Some(DiskTraffic {
        device: line.split(' ').next()?.into(),
        read_bytes: value("rbytes=")?,
        written_bytes: value("wbytes=")?,
        reads: value("rios=")?,
        writes: value("wios=")?,
    })
}

/// Gives each device with its counts for reading and writing. In these tables, a device's `Read`
/// line comes straight before its `Write` line.
fn v1_devices(table: &str) -> impl Iterator<Item = (&str, u64, u64)> {
    table
        .lines()
        .zip(table.lines().skip(1))
        .filter_map(|(first, second)| {
            let (device, read) = first.split_once(" Read ")?;
            Some((
                device,
                text::number(read)?,
                text::number(second.split_once(" Write ")?.1)?,
            ))
        })
}

/// Looks up a device's path by its number: `/dev/vda` for `254:0`.
pub(crate) fn device_name(number: &str) -> Option<String> {
    let link = std::fs::read_link(format!("/sys/dev/block/{number}")).ok()?;
    Some(format!("/dev/{}", link.file_name()?.to_str()?))
}

/// The interfaces in a process's network namespace, except loopback and the host's ends of pods'
/// links. `process` is a PID or `self`.
pub(crate) fn interfaces(process: impl std::fmt::Display) -> Option<Vec<Interface>> {
    text::read_to_end(format!("/proc/{process}/net/dev"), |text| {
        Some(text.lines().filter_map(interface).collect())
    })
}

fn interface(line: &str) -> Option<Interface> {
    let (name, numbers) = line.trim_start().split_once(':')?;
    if name == "lo"
        || ["veth", "cali", "lxc"]
            .iter()
            .any(|start| name.starts_with(start))
    {
        return None;
    }
    let mut numbers = numbers.split_ascii_whitespace().filter_map(text::number);
    let mut flow = || {
        let flow = Flow {
            bytes: numbers.next()?,
            packets: numbers.next()?,
            errors: numbers.next()?,
            dropped: numbers.next()?,
        };
        // Each direction has four more columns.
        numbers.nth(3)?;
        Some(flow)
    };
    Some(Interface {
        received: flow()?,
        sent: flow()?,
        name: name.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_traffic_by_device() {
        let v1 = [
            (
                "blkio.throttle.io_service_bytes_recursive",
                "7:0 Read 0\n7:0 Write 0\n8:0 Read 10\n8:0 Write 20\nTotal 30\n",
            ),
            (
                "blkio.throttle.io_serviced_recursive",
                "8:0 Read 1\n8:0 Write 2\n8:0 Sync 3\nTotal 3\n",
            ),
        ];
        let v2 = [(
            "io.stat",
            "7:0 \n8:0 rbytes=10 wbytes=20 rios=1 wios=2 dbytes=0 dios=0\n",
        )];
        for (version, files) in [(Version::V1, &v1[..]), (Version::V2, &v2[..])] {
            let top = tempfile::tempdir().unwrap();
            let traffic = DiskTraffic {
                device: "8:0".into(),
                read_bytes: 10,
                written_bytes: 20,
                reads: 1,
                writes: 2,
            };
            assert_eq!(
                Cgroup::fake(top.path(), version, files).disk_traffic(),
                Some(vec![traffic])
            );
        }
    }

    #[test]
    fn reads_an_interface() {
        let found = interface("  eth0:1 2 3 4 0 0 0 0 5 6 7 8 0 0 0 0").unwrap();
        assert_eq!(
            (
                found.name.as_str(),
                found.received.bytes,
                found.received.dropped
            ),
            ("eth0", 1, 4)
        );
        assert_eq!(
            found.sent,
            Flow {
                bytes: 5,
                packets: 6,
                errors: 7,
                dropped: 8
            }
        );
        assert_eq!(interface("    lo: 1 2 3 4 0 0 0 0 5 6 7 8 0 0 0 0"), None);
    }
}
