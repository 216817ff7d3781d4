//! Repairs the characters of a server's JSON, or says what else is wrong with it.

use serde::de::IgnoredAny;

/// How much is quoted on each side of a mistake.
const QUOTED_BYTES: usize = 120;

/// Replaces each broken character with U+FFFD.
pub fn repair(text: &[u8]) -> String {
    replace_lone_surrogates(&String::from_utf8_lossy(text))
}

/// JavaScript writes an escape such as `\ud83d` when it cuts a string inside a character. serde_json rejects it.
fn replace_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut output, mut rest) = (String::new(), json);
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        output.extend([&rest[..at], if is_lone { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    output + rest
}

/// Why the text is not JSON, with the part around the mistake.
pub fn describe_mistake(text: &[u8]) -> String {
    let Err(error) = serde_json::from_slice::<IgnoredAny>(text) else { return "it is not an object".into() };
    let line_start: usize =
        text.split_inclusive(|c| *c == b'\n').take(error.line().saturating_sub(1)).map(<[u8]>::len).sum();
    let at = (line_start + error.column()).min(text.len());
    let part = String::from_utf8_lossy(&text[at.saturating_sub(QUOTED_BYTES)..text.len().min(at + QUOTED_BYTES)]);
    format!("{error}, in `{}`", part.trim().replace(char::is_control, " "))
}
