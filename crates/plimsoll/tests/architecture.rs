//! Holds ARCHITECTURE.md to the tree.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../../../ARCHITECTURE.md");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The folders of all crates at or below this folder.
fn crates_in(folder: &str) -> BTreeSet<String> {
    let path = Path::new(ROOT).join(folder);
    if path.join("Cargo.toml").exists() {
        return BTreeSet::from([folder.to_owned()]);
    }
    let names = fs::read_dir(path)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .flat_map(|name| crates_in(&format!("{folder}/{}", name.display())))
        .collect()
}

/// The parts of a text that stand in backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

#[test]
fn the_tree_shows_every_crate_and_no_other() {
    let (_, section) = PAGE.split_once("## The tree\n\n```\n").unwrap();
    let (tree, _) = section.split_once("```").unwrap();
    let mut path = Vec::new();
    let mut shown = BTreeSet::new();
    for line in tree.lines() {
        let (folder, description) = line.split_once('/').unwrap();
        let name = folder.trim_start();
        path.truncate((folder.len() - name.len()) / 2);
        path.push(name);
        if !description.is_empty() {
            shown.insert(path.join("/"));
        }
    }
    assert_eq!(shown, &crates_in("crates") | &crates_in("tests"));
}

#[test]
fn every_path_exists() {
    let mut checked = 0;
    for section in PAGE.split("\n#") {
        let Some((_, rest)) = section.split_once("Paths are under ") else {
            continue;
        };
        let mut words = quoted(rest);
        let base = Path::new(ROOT).join(words.next().unwrap());
        let is_path =
            |word: &&str| word.ends_with('/') || (word.ends_with(".rs") && *word != "mod.rs");
        for path in words.filter(is_path) {
            assert!(
                base.join(path).exists(),
                "{path} is not in {}",
                base.display()
            );
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} paths were found");
}

#[test]
fn a_crate_uses_only_shared_crates_and_its_own_folder_unless_the_page_says_why() {
    let workspace = read("Cargo.toml");
    let folders: BTreeMap<_, _> = workspace
        .lines()
        .filter_map(|line| {
            line.strip_suffix("\" }")?
                .split_once(" = { path = \"crates/")
        })
        .collect();
    let mut exceptions = Vec::new();
    for user in folders.values() {
        let (own_folder, _) = user.split_once('/').unwrap();
        let manifest = read(&format!("crates/{user}/Cargo.toml"));
        let dependencies = manifest
            .lines()
            .filter_map(|line| line.split(['.', ' ']).next());
        for used in dependencies.filter_map(|name| folders.get(name)) {
            let (folder, _) = used.split_once('/').unwrap();
            if folder != "shared" && folder != own_folder {
                exceptions.push(format!("| `{user}` | `{used}` |"));
            }
        }
    }
    assert_eq!(
        folders.len() + 1,
        crates_in("crates").len(),
        "all but `plimsoll` are listed"
    );
    exceptions.retain(|row| !PAGE.contains(row));
    assert_eq!(exceptions, Vec::<String>::new());
}
