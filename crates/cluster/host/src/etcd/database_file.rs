//! Reading the database file of a member that is stopped.
//!
//! No command of etcd 3.4 or 3.5 tells which version wrote the file, so we look. It is a bbolt
//! file: a B+ tree of buckets, each of which is a tree of its own. Numbers are in the machine's byte
//! order.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use plimsoll_model::Version;
use ring::digest::{Context, SHA256};

const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH_PAGE: u64 = 1;
const MAGIC: u64 = 0xED0C_DAED;
/// The trees that we read have a few keys, so anything past these limits is damage.
const MAX_DEPTH: usize = 8;
const MAX_PAGE_BYTES: u64 = 1 << 20;

/// The version that all members had reached, or `None` if the file is missing, new or damaged.
pub fn cluster_version(path: &Path) -> Option<Version> {
    let file = File::open(path).ok()?;
    // There are two meta pages, and the one with the later transaction counts.
    let first = Meta::read(&file, 0);
    let page_size = (first.as_ref()).map_or(rustix::param::page_size() as u64, |it| it.page_size);
    let both = first.into_iter().chain(Meta::read(&file, page_size));
    let meta = both.max_by_key(|meta| meta.transaction)?;

    let bucket = meta.find(&file, meta.page(&file, meta.root)?, b"cluster")?;
    // A small bucket has no page of its own, and follows its header.
    let root = match number(&bucket, 0, 8)? {
        0 => bucket.get(16..)?.to_vec(),
        page => meta.page(&file, page)?,
    };
    let version = meta.find(&file, root, b"clusterVersion")?;
    str::from_utf8(&version).ok()?.parse().ok()
}

/// Copies the file as `etcdctl snapshot save` would deliver it: followed by its SHA-256.
pub fn copy_as_snapshot(database: &Path, copy: &Path) -> io::Result<()> {
    let (mut source, mut target) = (File::open(database)?, File::create(copy)?);
    let mut digest = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = source.read(&mut buffer)? {
        digest.update(&buffer[..length]);
        target.write_all(&buffer[..length])?;
    }
    target.write_all(digest.finish().as_ref())
}

struct Meta {
    page_size: u64,
    root: u64,
    transaction: u64,
}

impl Meta {
    /// Returns `None` for a page that was torn.
    fn read(file: &File, offset: u64) -> Option<Self> {
        let meta = read(file, offset.checked_add(PAGE_HEADER as u64)?, 64)?;
        let fnv_1a = meta[..56]
            .iter()
            .fold(0xCBF2_9CE4_8422_2325, |hash, &byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3)
            });
        (number(&meta, 0, 4)? == MAGIC && number(&meta, 56, 8)? == fnv_1a).then_some(Self {
            page_size: number(&meta, 8, 4)?,
            root: number(&meta, 16, 8)?,
            transaction: number(&meta, 48, 8)?,
        })
    }

    fn page(&self, file: &File, id: u64) -> Option<Vec<u8>> {
        let offset = id.checked_mul(self.page_size)?;
        let further_pages = number(&read(file, offset, PAGE_HEADER as u64)?, 12, 4)?;
        read(
            file,
            offset,
            (further_pages + 1).checked_mul(self.page_size)?,
        )
    }

    /// The value of a key in the tree whose root is `page`.
    fn find(&self, file: &File, mut page: Vec<u8>, key: &[u8]) -> Option<Vec<u8>> {
        for _ in 0..MAX_DEPTH {
            let count = number(&page, 10, 2)? as usize;
            let mut elements = (0..count).flat_map(|at| page.get(PAGE_HEADER + at * ELEMENT..));
            if number(&page, 8, 2)? != BRANCH_PAGE {
                let element = elements.find(|element| key_at(element, 4) == Some(key))?;
                let start = number(element, 4, 4)? as usize + key.len();
                let length = number(element, 12, 4)? as usize;
                return Some(element.get(start..)?.get(..length)?.to_vec());
            }
            let child = elements.rfind(|element| key_at(element, 0).is_some_and(|it| it <= key))?;
            page = self.page(file, number(child, 8, 8)?)?;
        }
        None
    }
}

/// An element's key. Its distance from the element is at `offset`, and its length comes next.
fn key_at(element: &[u8], offset: usize) -> Option<&[u8]> {
    let start = number(element, offset, 4)? as usize;
    (element.get(start..)?).get(..number(element, offset + 4, 4)? as usize)
}

fn read(file: &File, offset: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; Some(length).filter(|&it| it <= MAX_PAGE_BYTES)? as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// We run only on little-endian machines.
fn number(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let mut whole = [0; 8];
    whole[..size].copy_from_slice(bytes.get(offset..)?.get(..size)?);
    Some(u64::from_le_bytes(whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_empty_or_random_file_has_no_version() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("db");
        assert_eq!(cluster_version(&path), None);
        for length in [0, 17, 20_000] {
            let bytes: Vec<_> = (0..length).map(|_| fastrand::u8(..)).collect();
            std::fs::write(&path, bytes).unwrap();
            assert_eq!(cluster_version(&path), None);
        }
    }
}
