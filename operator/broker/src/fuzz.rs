//! This crate's parsers, for `fuzz/run`.

/// A line of a server, and a word of its spec.
pub fn line(data: &[u8]) {
    let _ = crate::mcp::find_message(data);
    let (text, mut budget) = (String::from_utf8_lossy(data), 1 << 16);
    let _ = crate::germline::launch::expand(&text, &[("A".into(), "$(A)".into())], &mut budget);
}
