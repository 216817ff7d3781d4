//! Digests that only the holder of a call's salt can test against a guess.
//!
//! Each is the HMAC-SHA-256, under the salt's text, of a label, a line feed and the content. The labels differ, so that
//! no two digests of a receipt show whether their contents are equal.

use std::io;

use aws_lc_rs::hmac::{Context, HMAC_SHA256, Key};
use serde_json::{Map, Value};

struct Digest(Context);

impl Digest {
    fn new(salt: &str, label: &str) -> Self {
        let mut context = Context::with_key(&Key::new(HMAC_SHA256, salt.as_bytes()));
        context.update(format!("{label}\n").as_bytes());
        Self(context)
    }

    fn of_json(mut self, arguments: &Map<String, Value>) -> String {
        serde_json_canonicalizer::to_writer(arguments, &mut self).expect("a parsed value is JSON");
        self.finish()
    }

    fn finish(self) -> String {
        format!("hmac-sha256:{}", hex::encode(self.0.sign()))
    }
}

impl io::Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Of the caller's arguments, in the canonical form of RFC 8785.
pub fn arguments(salt: &str, arguments: &Map<String, Value>) -> String {
    Digest::new(salt, "arguments").of_json(arguments)
}

/// Of the arguments that a sink's copy got. The copy with no sink has the empty name.
pub fn given(salt: &str, sink: &str, arguments: &Map<String, Value>) -> String {
    Digest::new(salt, &format!("given {sink}")).of_json(arguments)
}

/// Of the lines that stand for what a copy sent its sink. There is one digest however much that was, since the copy
/// chose how much.
pub fn sent(salt: &str, sink: &str, lines: &str) -> String {
    let mut digest = Digest::new(salt, &format!("sent {sink}"));
    digest.0.update(lines.as_bytes());
    digest.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_depends_on_the_salt_and_its_place_but_not_on_the_spelling() {
        let parse = |text| serde_json::from_str(text).unwrap();
        let (one, other) =
            (parse(r#"{"a": 1.0, "b": {"d": "\u0041", "c": []}}"#), parse(r#"{"b":{"c":[],"d":"A"},"a":1}"#));
        assert_eq!(arguments("salt", &one), arguments("salt", &other));
        let all =
            [arguments("salt", &one), arguments("other", &one), given("salt", "", &one), given("salt", "api", &one)];
        assert_eq!(std::collections::BTreeSet::from(all).len(), 4);
    }
}
