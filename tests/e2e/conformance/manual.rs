//! Holds the manual's count to the tests in this folder.

const PAGE: &str = include_str!("../../../docs/conformance.md");
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance");

#[test]
fn the_manual_counts_these_tests() {
    let files = std::fs::read_dir(FOLDER).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let others = paths.filter(|path| !path.ends_with("manual.rs"));
    let source: String = others
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    let lines_starting = |start| {
        let lines = source.lines().map(str::trim_start);
        lines.filter(|line| line.starts_with(start)).count()
    };
    let tests = lines_starting("#[test]") + lines_starting("test ");
    assert_eq!(lines_starting("/// Upstream: "), tests, "each names one");
    for words in [
        format!("**All {tests} [tests of our own]"),
        format!("| {tests} | Have a test of ours |"),
    ] {
        assert!(PAGE.contains(&words), "docs/conformance.md lacks {words}");
    }
}
