//! The size limits of requests and results.

/// The most that a caller may send in one request.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The most that a server may write in one message.
pub const MAX_RESULT_BYTES: usize = 32 << 20;

/// The most JSON values in a request or a result. A short value takes about 40 times as much memory once it is parsed.
pub const MAX_VALUES: usize = 500_000;

/// About how many values a JSON text holds, found without parsing it.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut at) = (0, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        count += usize::from(matches!(byte, b',' | b'[' | b'{'));
        let mut in_string = *byte == b'"';
        while in_string {
            let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else { return count };
            in_string = json[at + found] == b'\\';
            at += found + 1 + usize::from(in_string);
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_inside_a_string_is_not_counted() {
        let counts = [r#"{"a,[\"{": [1, "\\", 2]}"#, r#"["cut, off\"#, "7"].map(|json| count_values(json.as_bytes()));
        assert_eq!(counts, [4, 1, 0]);
    }
}
