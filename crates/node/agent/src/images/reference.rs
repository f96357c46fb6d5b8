//! Image names.

const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, PartialEq)]
pub struct Reference {
    /// The name as given, with `:latest` if it had neither tag nor digest.
    pub tagged: String,
    /// Host and port.
    pub registry: String,
    pub repository: String,
}

impl Reference {
    pub fn parse(name: &str) -> Result<Self, &'static str> {
        let (rest, digest) = name
            .split_once('@')
            .map_or((name, None), |(rest, digest)| (rest, Some(digest)));
        let (path, tag) = match rest.rsplit_once(':') {
            Some((path, tag)) if !tag.contains('/') => (path, Some(tag)),
            _ => (rest, None),
        };
        // A repository's name has no capitals, so a first part with one is a host too.
        let is_host = |part: &str| {
            part == "localhost" || part.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
        };
        let (registry, repository) = match path.split_once('/') {
            Some(("index.docker.io", repository)) => (DOCKER_HUB, repository),
            Some((host, repository)) if is_host(host) => (host, repository),
            _ => (DOCKER_HUB, path),
        };
        let made_of = |text: &str, also: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        let edged = |part: &str| part.trim_matches(['.', '_', '-']) == part;
        let valid = path.len() <= 255
            && made_of(registry, ".-:[]")
            && edged(registry)
            && repository
                .split('/')
                .all(|part| made_of(part, "._-") && edged(part))
            && tag.is_none_or(|tag| made_of(tag, "._-") && tag.len() <= 128)
            && digest.is_none_or(|digest| made_of(digest, ":+._-") && digest.contains(':'));
        if !valid {
            return Err("invalid reference format");
        }
        if repository.contains(|c: char| c.is_ascii_uppercase()) {
            return Err("invalid reference format: repository name must be lowercase");
        }
        let library = if registry == DOCKER_HUB && !repository.contains('/') {
            "library/"
        } else {
            ""
        };
        Ok(Self {
            tagged: if tag.or(digest).is_some() {
                name.into()
            } else {
                format!("{name}:latest")
            },
            registry: registry.into(),
            repository: format!("{library}{repository}"),
        })
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == DOCKER_HUB
    }

    pub fn default_policy(&self) -> &'static str {
        if self.tagged.ends_with(":latest") {
            "Always"
        } else {
            "IfNotPresent"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_names() {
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
                "localhost:5000/app",
                "localhost:5000/app:latest",
                "localhost:5000",
                "app",
            ),
            (
                "a.example/b/c@sha256:ab",
                "a.example/b/c@sha256:ab",
                "a.example",
                "b/c",
            ),
        ] {
            let parsed = Reference::parse(name).unwrap();
            assert_eq!(
                (&*parsed.tagged, &*parsed.registry, &*parsed.repository),
                (tagged, registry, repository)
            );
        }
        for name in ["", "App", "a b", "a:", "a//b", "../a", "a@b"] {
            assert!(Reference::parse(name).is_err(), "{name}");
        }
    }
}
