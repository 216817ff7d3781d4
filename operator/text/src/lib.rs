//! Decodes text as editors and shells save it, and reads JSON without changing it.

mod broken_json;
pub mod json;

use std::borrow::Cow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("is not UTF-8 or UTF-16 text")]
pub struct NotText;

/// Decodes UTF-8, or the encoding that a byte-order mark names. The mark is dropped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed { Err(NotText) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_selects_the_encoding() {
        for saved in [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\n", b"\xff\xfe\xe9\0\n\0", b"\xfe\xff\0\xe9\0\n"] {
            assert_eq!(decode(saved).unwrap(), "é\n");
        }
    }

    #[test]
    fn malformed_text_is_an_error_and_is_not_repaired() {
        assert_eq!([decode(b"caf\xe9"), decode(b"\xff\xfea\0b")], [Err(NotText), Err(NotText)]);
    }
}
