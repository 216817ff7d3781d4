//! Parses an image reference as a container runtime does, and matches it against a GermlinePolicy's patterns.

use germline_flow::Filter;

const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq)]
pub struct ImageReference {
    /// In lower case, with its port.
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    /// If this is set, the tag is ignored.
    pub digest: Option<String>,
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_hex(hex))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
}

impl ImageReference {
    /// Refuses a bare image ID, because a runtime looks that up among all the images on its node.
    pub fn parse(text: &str) -> Result<Self, String> {
        let this = Self::split(text);
        let has_only = |text: &str, more: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_part = |part: &str| has_only(part, "._-") && part.starts_with(|c: char| c.is_ascii_alphanumeric());
        let is_valid = has_only(&this.host, ".-:[]")
            && this.repository.split('/').all(is_part)
            && this.tag.as_ref().is_none_or(|tag| has_only(tag, "._-") && !tag.starts_with('.'))
            && this.digest.as_deref().is_none_or(is_digest)
            && !is_hex(text.trim_start_matches("sha256:"));
        is_valid.then_some(this).ok_or_else(|| format!("{text:?} is not the name of an image in a registry"))
    }

    fn split(text: &str) -> Self {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest.into())));
        let is_host = |first: &str| {
            first.contains(['.', ':', '*']) || first == "localhost" || first != first.to_ascii_lowercase()
        };
        let (host, rest) = name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));
        let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag.into())));
        // A host such as `Do` is recognized only by its capital letter. In lower case it would be a Docker Hub user.
        let host = Some(host.to_ascii_lowercase()).filter(|lower| is_host(lower)).unwrap_or(host.into());
        let host = if host == "index.docker.io" { DOCKER_HUB.into() } else { host };
        let library = if host == DOCKER_HUB && !path.contains('/') && path != "*" { "library/" } else { "" };
        Self { host, repository: format!("{library}{path}"), tag, digest }
    }

    /// Host, path and version are matched separately, so that a path cannot satisfy a wildcard in the host.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = Self::split(&match pattern {
            "*" => "*/*".into(),
            folder if folder.ends_with('/') => format!("{folder}*"),
            other => other.to_owned(),
        });
        let fits = |pattern: &String, part: &str| Filter::new(Some(vec![pattern.clone()]), Vec::new()).allows(part);
        let is_that_version = match (&pattern.digest, &pattern.tag) {
            (Some(digest), _) => self.digest.as_ref().is_some_and(|own| fits(digest, own)),
            (None, Some(tag)) => tag == "*" || (self.digest.is_none() && fits(tag, self.version())),
            (None, None) => true,
        };
        fits(&pattern.host, &self.host) && fits(&pattern.repository, &self.repository) && is_that_version
    }

    /// The digest or tag to request from the registry.
    pub fn version(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or("latest")
    }

    pub fn at(&self, digest: &str) -> String {
        format!("{}/{}@{digest}", self.host, self.repository)
    }

    /// The host that has the registry's API.
    pub fn server(&self) -> &str {
        if self.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.host }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_is_pinned_to_a_digest_stays_in_its_registry() {
        let pinned = ImageReference::parse("Do/node").unwrap().at(&format!("sha256:{}", "a".repeat(64)));
        assert_eq!(ImageReference::parse(&pinned).unwrap().server(), "Do");
    }

    #[test]
    fn a_pattern_admits_ordinary_spellings_and_no_look_alike() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (pattern, image, expected) in [
            ("reg.example/tools/*", "REG.example/tools/a/b:1", true),
            ("reg.example:5000/tools/", &format!("reg.example:5000/tools/a@{digest}"), true),
            ("docker.io/*", "mcp/time", true),
            ("node:2*", "index.docker.io/library/node:24", true),
            ("*", "localhost/a", true),
            ("reg.example/a", "reg.example/ab", false),
            ("reg.example/*", "reg.example.evil.example/a", false),
            ("*.corp.example/*", "evil.example/x.corp.example/a", false),
            ("reg.example/tools/*", "reg.example/tools/../other", false),
            ("reg.example/a:1", &format!("reg.example/a:1@{digest}"), false),
            ("docker.io/*", &digest, false),
            ("docker.io/*", "abc123", false),
        ] {
            assert_eq!(
                ImageReference::parse(image).is_ok_and(|image| image.matches(pattern)),
                expected,
                "{pattern} {image}"
            );
        }
    }
}
