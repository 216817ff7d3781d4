//! The size limits of requests and results.

/// The most that a caller may send in one request.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The most that a server may write in one message.
pub const MAX_RESULT_BYTES: usize = 32 << 20;

/// The most JSON values in a request or a result. A short value takes about 40 times as much memory once it is parsed.
pub const MAX_VALUES: usize = 500_000;

/// About how many values a JSON text holds, found without parsing it.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}
