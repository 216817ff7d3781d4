//! Entry points with which `fuzz/run` fuzzes this crate's parsers.

/// Parses the data as a line of a server's stdout, and expands it as an argument in a spec.
pub fn line(data: &[u8]) {
    let _ = crate::mcp::find_message(data);
    let (text, mut budget) = (String::from_utf8_lossy(data), 1 << 16);
    let _ = crate::germline::launch::expand(&text, &[("A".into(), "$(A)".into())], &mut budget);
}
