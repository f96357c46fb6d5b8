//! Finds the binary under test, and makes sure that it isn't out of date.
//!
//! Cargo doesn't build another package's binary for these tests, so `cargo test -p plimsoll-e2e`
//! alone would test whatever was built last.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::validation::STRICT;

/// The path of the binary under test: `PLIMSOLL_BIN`, or the one in these tests' target folder.
#[track_caller]
pub fn binary() -> &'static str {
    static BINARY: LazyLock<Binary> = LazyLock::new(Binary::find);
    if let Some(cause) = &BINARY.outdated_by {
        panic!(
            "{} is out of date (see {}). Run the tests with scripts/e2e, which builds it first",
            BINARY.path,
            cause.display()
        );
    }
    &BINARY.path
}

/// A command that runs the binary under test, with strict validation of its writes.
#[track_caller]
pub fn plimsoll() -> Command {
    let mut command = Command::new(binary());
    command.env(STRICT[0], STRICT[1]);
    command
}

struct Binary {
    path: String,
    outdated_by: Option<PathBuf>,
}

impl Binary {
    fn find() -> Self {
        match std::env::var("PLIMSOLL_BIN") {
            Ok(path) if !path.is_empty() => Self {
                path,
                outdated_by: None,
            },
            _ => {
                // The tests are in `target/PROFILE/deps`.
                let tests = std::env::current_exe().unwrap();
                let path = tests.ancestors().nth(2).unwrap().join("plimsoll");
                Self {
                    outdated_by: changed_input(&path),
                    path: path.display().to_string(),
                }
            }
        }
    }
}

/// A file that `binary` was built from, and that is missing or has changed since. `cargo build`
/// lists those files beside the binary, as a rule for make.
fn changed_input(binary: &Path) -> Option<PathBuf> {
    let modified = |file: &Path| file.metadata().and_then(|file| file.modified()).ok();
    let rule_file = binary.with_extension("d");
    let (Some(built), Ok(rule)) = (modified(binary), std::fs::read_to_string(&rule_file)) else {
        return Some(rule_file);
    };
    // A space within a path is escaped. The first word is the rule's target.
    rule.replace("\\ ", "\0")
        .split_whitespace()
        .skip(1)
        .map(|path| PathBuf::from(path.replace('\0', " ")))
        .find(|input| modified(input).is_none_or(|changed| changed > built))
}

#[test]
fn a_binary_is_out_of_date_once_an_input_changes_or_goes() {
    let folder = tempfile::tempdir().unwrap();
    let [binary, rule, input] =
        ["plimsoll", "plimsoll.d", "an input.rs"].map(|name| folder.path().join(name));
    let write_at = |path: &Path, second: u64| {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(second);
        let file = std::fs::File::create(path).unwrap();
        file.set_modified(time).unwrap();
    };
    assert_eq!(changed_input(&binary).as_ref(), Some(&rule));

    let escaped = input.display().to_string().replace(' ', "\\ ");
    std::fs::write(&rule, format!("plimsoll: {escaped}\n")).unwrap();
    write_at(&input, 1);
    write_at(&binary, 2);
    assert_eq!(changed_input(&binary), None);
    write_at(&input, 3);
    assert_eq!(changed_input(&binary).as_ref(), Some(&input));
    std::fs::remove_file(&input).unwrap();
    assert_eq!(changed_input(&binary).as_ref(), Some(&input));
}
