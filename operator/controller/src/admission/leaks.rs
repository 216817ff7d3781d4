//! Keeps the leaks that witness searches have proven against a server's specs. A spec with a leak that nobody has
//! released is quarantined.

use germline_api::{ImageStatus, ProvenLeak};

use crate::admission::image::digest_of;

const MAX_LEAKS: usize = 16;
/// A leak's message has names that the server chose. This leaves room in an event for the command that releases it.
const MAX_MESSAGE: usize = 400;

/// `status.leaks`, oldest first. Specs are named by their digests.
#[derive(Clone, Default)]
pub struct ProvenLeaks(pub Vec<ProvenLeak>);

impl ProvenLeaks {
    /// The leak for which the spec is quarantined.
    pub fn unreleased(&self, spec: &str) -> Option<&ProvenLeak> {
        self.0.iter().find(|leak| leak.spec == spec && !leak.released)
    }

    pub fn latest(&self, spec: &str) -> Option<&ProvenLeak> {
        self.0.iter().rfind(|leak| leak.spec == spec)
    }

    /// Adds a leak, unless it is known or its spec is already quarantined. One release therefore ends a quarantine.
    /// If the list is full, it forgets the oldest leak of another spec than `current`.
    pub fn record(&mut self, ImageStatus { spec, image, .. }: &ImageStatus, message: &str, current: &str) {
        let id = &germline_protocol::digest(&(spec, digest_of(image), message))[..16];
        if self.unreleased(spec).is_some() || self.0.iter().any(|leak| leak.id == id) {
            return;
        }
        if self.0.len() >= MAX_LEAKS {
            self.0.remove(self.0.iter().position(|leak| leak.spec != current).unwrap_or(0));
        }
        let message = message[..message.floor_char_boundary(MAX_MESSAGE)].into();
        self.0.push(ProvenLeak { id: id.into(), spec: spec.clone(), image: image.clone(), message, released: false });
    }

    /// The leak stays released, so that the annotation is free to name another.
    pub fn release(&mut self, id: &str) {
        self.0.iter_mut().filter(|leak| leak.id == id).for_each(|leak| leak.released = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(spec: &str, image: &str) -> ImageStatus {
        ImageStatus { spec: spec.into(), image: image.into(), signers: Vec::new() }
    }

    #[test]
    fn a_release_covers_one_leak_of_one_image_under_any_name() {
        for (image, message, is_quarantined) in [
            ("one@sha256:1", "a leak", false),
            ("mirror/one@sha256:1", "a leak", false),
            ("one@sha256:2", "a leak", true),
            ("one@sha256:1", "another leak", true),
        ] {
            let mut leaks = ProvenLeaks::default();
            leaks.record(&running("a", "one@sha256:1"), "a leak", "a");
            leaks.record(&running("a", "one@sha256:1"), "the leak that another replica found", "a");
            leaks.release(&leaks.0[0].id.clone());
            leaks.record(&running("a", image), message, "a");
            assert_eq!(leaks.unreleased("a").is_some(), is_quarantined, "{image}, {message}");
        }
    }

    #[test]
    fn the_list_is_bounded_and_never_forgets_the_current_spec() {
        let mut leaks = ProvenLeaks::default();
        (0..20).for_each(|spec| leaks.record(&running(&spec.to_string(), "one"), &"é".repeat(5000), "0"));
        assert_eq!(["0", "4", "5", "19"].map(|spec| leaks.unreleased(spec).is_some()), [true, false, true, true]);
        assert_eq!((leaks.0.len(), leaks.0[0].message.len()), (MAX_LEAKS, MAX_MESSAGE));
    }
}
