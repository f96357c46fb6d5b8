//! Parses image names, such as `registry.example:5000/team/app:1.2`.

const DOCKER_HUB: &str = "docker.io";
const MAX_PATH: usize = 255;
const MAX_TAG: usize = 128;
const MIN_DIGEST: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum InvalidReference {
    #[error("invalid reference format")]
    Malformed,
    #[error("invalid reference format: repository name ({0}) must be lowercase")]
    Uppercase(String),
    #[error("unsupported digest algorithm")]
    DigestAlgorithm,
    #[error("invalid checksum digest length")]
    DigestLength,
    #[error("invalid checksum digest format")]
    DigestFormat,
}

/// An image's name, with Docker's defaults filled in.
#[derive(Debug, PartialEq)]
pub struct ImageReference {
    /// The name as it was given, with `:latest` added if it had neither a tag nor a digest.
    pub tagged: String,
    /// The registry's host, and its port if the name has one.
    pub registry: String,
    pub repository: String,
}

impl ImageReference {
    pub fn parse(name: &str) -> Result<Self, InvalidReference> {
        let (path, tag, digest) = split_name(name);
        let (registry, repository) = split_registry(path);
        if repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err(InvalidReference::Uppercase(repository.into()));
        }
        let is_valid = repository.len() <= MAX_PATH
            && is_registry(registry)
            && repository.split('/').all(is_component)
            && tag.is_none_or(is_tag);
        if !is_valid {
            return Err(InvalidReference::Malformed);
        }
        digest.map_or(Ok(()), check_digest)?;

        let is_official = registry == DOCKER_HUB && !repository.contains('/');
        let namespace = if is_official { "library/" } else { "" };
        let is_untagged = tag.is_none() && digest.is_none();
        let default_tag = if is_untagged { ":latest" } else { "" };
        Ok(Self {
            tagged: format!("{name}{default_tag}"),
            registry: registry.into(),
            repository: format!("{namespace}{repository}"),
        })
    }

    /// Returns the name with its registry, and without a tag or digest.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// Returns the name without a tag or digest, both in full and as it was given. kubelet 1.34
    /// uses the first in its records and allowlist, and later versions use the second.
    pub fn untagged_names(&self) -> [String; 2] {
        [self.full_name(), split_name(&self.tagged).0.into()]
    }

    /// Returns the one spelling that the runtime lists the image by. A digest overrides a tag.
    pub fn canonical(&self) -> String {
        match split_name(&self.tagged) {
            (_, _, Some(digest)) => format!("{}@{digest}", self.full_name()),
            (_, tag, None) => format!("{}:{}", self.full_name(), tag.unwrap_or_default()),
        }
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DOCKER_HUB
    }

    /// Returns the `imagePullPolicy` that the API server would default to. A static pod needs it.
    pub fn default_pull_policy(&self) -> &'static str {
        if self.tagged.ends_with(":latest") {
            "Always"
        } else {
            "IfNotPresent"
        }
    }
}

/// Splits the tag and the digest off a name.
fn split_name(name: &str) -> (&str, Option<&str>, Option<&str>) {
    let (rest, digest) = match name.split_once('@') {
        Some((rest, digest)) => (rest, Some(digest)),
        None => (name, None),
    };
    // A colon before the last slash belongs to the registry's port.
    match rest.rsplit_once(':') {
        Some((path, tag)) if !tag.contains('/') => (path, Some(tag), digest),
        _ => (rest, None, digest),
    }
}

/// Splits a name without tag or digest into its registry and its repository.
fn split_registry(path: &str) -> (&str, &str) {
    // A repository's name has no capitals, so a first part with one is a host too.
    let is_host = |part: &str| {
        part == "localhost" || part.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
    };
    match path.split_once('/') {
        Some(("index.docker.io", repository)) => (DOCKER_HUB, repository),
        Some((host, repository)) if is_host(host) => (host, repository),
        _ => (DOCKER_HUB, path),
    }
}

/// Whether `text` isn't empty, and has only ASCII letters, digits and the given `punctuation`.
fn consists_of(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

/// A host's name or an IPv6 address in brackets, and perhaps a port.
fn is_registry(text: &str) -> bool {
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let host = text.rsplit_once(':').filter(|(_, port)| is_port(port));
    let host = host.map_or(text, |(host, _)| host);
    let is_label = |label: &str| consists_of(label, "-") && label.trim_matches('-') == label;
    match host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => consists_of(address, ":"),
        // What is no host's name may still be the first part of a repository's.
        None => host.split('.').all(is_label) || is_component(text),
    }
}

/// Words of letters and digits, joined by a dot, by one or two underscores, or by dashes.
fn is_component(text: &str) -> bool {
    let is_joint =
        |joint: &str| matches!(joint, "." | "_" | "__") || joint.bytes().all(|byte| byte == b'-');
    !text.is_empty()
        && text.trim_matches(['.', '_', '-']) == text
        && text
            .split(|c: char| c.is_ascii_alphanumeric())
            .all(is_joint)
}

fn is_tag(text: &str) -> bool {
    consists_of(text, "._-") && !text.starts_with(['.', '-']) && text.len() <= MAX_TAG
}

fn check_digest(text: &str) -> Result<(), InvalidReference> {
    let (algorithm, digits) = text.split_once(':').unwrap_or_default();
    let is_hexadecimal = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !consists_of(algorithm, "+._-") || digits.len() < MIN_DIGEST || !is_hexadecimal {
        return Err(InvalidReference::Malformed);
    }
    let length = match algorithm {
        "sha256" => 64,
        "sha384" => 96,
        "sha512" => 128,
        _ => return Err(InvalidReference::DigestAlgorithm),
    };
    if digits.len() != length {
        return Err(InvalidReference::DigestLength);
    }
    if digits.contains(char::is_uppercase) {
        return Err(InvalidReference::DigestFormat);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_names() {
        let digested = format!("a.example/b/c@sha256:{}", "ab".repeat(32));
        for (name, tagged, registry, repository) in [
            ("nginx", "nginx:latest", "docker.io", "library/nginx"),
            ("team/app:1", "team/app:1", "docker.io", "team/app"),
            (
                "index.docker.io/nginx:1",
                "index.docker.io/nginx:1",
                "docker.io",
                "library/nginx",
            ),
            ("Intranet/app:1", "Intranet/app:1", "Intranet", "app"),
            (
                "[::1]:80/a__b--c:_",
                "[::1]:80/a__b--c:_",
                "[::1]:80",
                "a__b--c",
            ),
            (
                "localhost:5000/app",
                "localhost:5000/app:latest",
                "localhost:5000",
                "app",
            ),
            (&digested, &digested, "a.example", "b/c"),
        ] {
            let parsed = ImageReference::parse(name).unwrap();
            assert_eq!(
                (&*parsed.tagged, &*parsed.registry, &*parsed.repository),
                (tagged, registry, repository)
            );
        }
        for name in [
            "",
            "App",
            "a b",
            "a:",
            "a//b",
            "../a",
            "a@b",
            "a..b",
            "a___b",
            "a-.b",
            "a:-1",
            "a@sha256:ab",
            "a.example:x/b",
            "-a.example/b",
            &format!("{digested}00"),
            &digested.replace("sha256", "md5"),
        ] {
            assert!(ImageReference::parse(name).is_err(), "{name}");
        }
    }
}
