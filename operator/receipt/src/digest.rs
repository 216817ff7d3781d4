//! Digests that only the holder of a call's salt can test against a guess.
//!
//! Each is the HMAC-SHA-256, under the salt's text, of a label, a line feed and the content. The labels differ, so that
//! no two digests of a receipt show whether their contents are equal.

use std::io;

use aws_lc_rs::hmac::{Context, HMAC_SHA256, Key};
use germline_protocol::json;
use serde_json::{Map, Value};

struct Digest(Context);

impl Digest {
    fn new(salt: &str, label: &str) -> Self {
        let mut context = Context::with_key(&Key::new(HMAC_SHA256, salt.as_bytes()));
        context.update(format!("{label}\n").as_bytes());
        Self(context)
    }

    fn of_json(mut self, arguments: &Map<String, Value>) -> String {
        self.object(arguments);
        self.finish()
    }

    /// RFC 8785, except that no number is rounded to a double.
    fn value(&mut self, value: &Value) {
        match value {
            Value::Number(number) => self.0.update(json::canonical(number).as_bytes()),
            Value::String(text) => json::write_string(text, |piece| self.0.update(piece)),
            Value::Object(fields) => self.object(fields),
            Value::Array(items) => {
                self.0.update(b"[");
                for (index, item) in items.iter().enumerate() {
                    self.0.update(if index == 0 { b"" } else { b"," });
                    self.value(item);
                }
                self.0.update(b"]");
            }
            other => serde_json::to_writer(self, other).expect("a digest takes all bytes"),
        }
    }

    fn object(&mut self, fields: &Map<String, Value>) {
        let mut fields: Vec<_> = fields.iter().collect();
        fields.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
        self.0.update(b"{");
        for (index, (name, value)) in fields.into_iter().enumerate() {
            self.0.update(if index == 0 { b"" } else { b"," });
            serde_json::to_writer(&mut *self, name).expect("a digest takes all bytes");
            self.0.update(b":");
            self.value(value);
        }
        self.0.update(b"}");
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

/// Of the caller's arguments, in the canonical form of RFC 8785 with exact numbers.
pub fn arguments(salt: &str, arguments: &Map<String, Value>) -> String {
    Digest::new(salt, "arguments").of_json(arguments)
}

/// Whether a receipt's payload is for these arguments, by the rule under which it was signed.
pub fn covers(receipt: &Value, salt: &str, guess: &Map<String, Value>) -> bool {
    if receipt["exact"] == true {
        return receipt["arguments"] == arguments(salt, guess);
    }
    let mut rounded = Digest::new(salt, "arguments");
    serde_json_canonicalizer::to_writer(guess, &mut rounded).is_ok() && receipt["arguments"] == rounded.finish()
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

    fn of(number: &str) -> Map<String, Value> {
        json::parse_object(format!(r#"{{"n": {number}}}"#)).unwrap()
    }

    #[test]
    fn numbers_that_differ_beyond_a_double_have_different_digests() {
        let numbers =
            ["1e20", "100000000000000000001", "0.1", "0.10000000000000000001", "1e400", "2e400", "1e-400", "0"];
        assert_eq!(std::collections::BTreeSet::from(numbers.map(|number| arguments("salt", &of(number)))).len(), 8);
    }

    #[test]
    fn whatever_rfc_8785_does_not_round_has_its_digest() {
        let doubles = (-320..308).map(|power| format!("{:e}", 1.2345678901234567 * 10_f64.powi(power)));
        let others =
            ["-0", "1.50", "1e21", "9007199254740992", r#"{"\ufb33":[],"😀":["\u001f\n\/\u007f",true,null],"":{}}"#];
        for value in doubles.chain(others.map(Into::into)) {
            let rounding = serde_json::json!({"arguments": arguments("salt", &of(&value))});
            assert!(covers(&rounding, "salt", &of(&value)), "{value}");
        }
    }

    #[test]
    fn only_a_receipt_that_is_not_exact_covers_the_numbers_that_round_to_its_own() {
        let mut receipt = serde_json::json!({"arguments": arguments("salt", &of("1e20"))});
        assert!(covers(&receipt, "salt", &of("100000000000000000001")) && !covers(&receipt, "salt", &of("1e400")));
        receipt["exact"] = true.into();
        assert!(!covers(&receipt, "salt", &of("100000000000000000001")) && covers(&receipt, "salt", &of("1e20")));
    }
}
