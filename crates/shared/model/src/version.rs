//! Version numbers, and the versions that `scripts/versions.env` sets.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The minor of Kubernetes that we run by default, and whose behaviour we follow.
pub const KUBERNETES: &str = setting("KUBERNETES_VERSION=");

/// A version such as 1.2.3. Without its patch, it stands for a whole minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u16,
    pub minor: u16,
    pub patch: Option<u16>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a version is written as {KUBERNETES} or {KUBERNETES}.0")]
pub struct VersionError;

impl Version {
    /// [`KUBERNETES`] as a version.
    pub fn kubernetes() -> Self {
        KUBERNETES.parse().expect("versions.env sets a version")
    }

    /// The first version in a program's own words, such as `Kubernetes v1.2.3+vendor`.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.')
            .find_map(|word| word.parse().ok())
    }

    pub fn without_patch(self) -> Self {
        Self {
            patch: None,
            ..self
        }
    }

    /// Whether `other` is this version, or one of its patches.
    pub fn includes(self, other: Self) -> bool {
        self == other || self == other.without_patch()
    }

    /// By how many minors this is newer than `other`. It is negative if this is older, and huge if
    /// their majors differ.
    pub fn minors_after(self, other: Self) -> i64 {
        let rank = |version: Self| i64::from(version.major) << 17 | i64::from(version.minor);
        rank(self) - rank(other)
    }

    pub fn next_minor(self) -> Self {
        Self {
            minor: self.minor.saturating_add(1),
            ..self.without_patch()
        }
    }
}

impl FromStr for Version {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let numbers: Vec<u16> = (text.strip_prefix('v').unwrap_or(text).split('.'))
            .map(|number| number.parse().map_err(|_| VersionError))
            .collect::<Result<_, _>>()?;
        match numbers[..] {
            [major, minor] | [major, minor, _] => Ok(Self {
                major,
                minor,
                patch: numbers.get(2).copied(),
            }),
            _ => Err(VersionError),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl TryFrom<String> for Version {
    type Error = VersionError;

    fn try_from(text: String) -> Result<Self, VersionError> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

/// The rest of the line that starts with `prefix`. The build fails if there is none.
const fn setting(prefix: &str) -> &'static str {
    let mut rest = include_str!("../../../../scripts/versions.env");
    loop {
        let mut length = 0;
        while rest.as_bytes()[length] != b'\n' {
            length += 1;
        }
        if let Some((start, value)) = rest.split_at(length).0.split_at_checked(prefix.len())
            && start.eq_ignore_ascii_case(prefix)
        {
            return value;
        }
        rest = rest.split_at(length + 1).1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn versions_are_found_in_what_programs_print() {
        for (output, expected) in [
            ("Kubernetes v1.9.12-eks-1", Some("1.9.12")),
            ("etcd Version: 3.5.30\nGo Version: go1.26.4", Some("3.5.30")),
            ("containerd github.com/containerd/v2 2.1.9+x", Some("2.1.9")),
            ("CoreDNS-1.8.4", Some("1.8.4")),
            ("crun version 1.27", Some("1.27")),
            ("version unknown", None),
        ] {
            assert_eq!(Version::find_in(output), expected.map(version), "{output}");
        }
        for bad in ["", "1", "1.", "1.2.3.4", "1.x", "../1.2", "1.99999"] {
            assert_eq!(bad.parse::<Version>(), Err(VersionError), "{bad}");
        }
    }

    #[test]
    fn versions_compare_as_numbers() {
        assert!(version("v1.9.9") < version("1.9.10") && version("1.9.10") < version("1.10"));
        assert!(version("1.9").includes(version("1.9.2")));
        assert!(!version("1.9.1").includes(version("1.9.2")));
        assert_eq!(version("1.7.0").minors_after(version("1.9.5")), -2);
        assert!(version("2.0").minors_after(version("1.65535")) > 1);
        assert_eq!(Version::kubernetes().to_string(), KUBERNETES);
    }
}
