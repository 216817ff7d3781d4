//! Finds generators that reseed themselves once a single write to their memory has marked them as stale.

use memchr::memmem;

use super::chacha;

/// A hook's mark is a buffer with this text, which a NUL ends. The hook's own source and constants hold the text too,
/// and are not read again, so changing them does no harm.
const MARK: &[u8] = b"germline-renews-randomness:0\0";
/// How OpenSSL 1.1.1 and 3 limit a generator: in requests and in seconds. The primary one comes first.
const OPENSSL_LIMITS: [(u32, i64); 2] = [(1 << 8, 60 * 60), (1 << 16, 7 * 60)];
/// No germline starts for longer.
const MAX_AGE: i64 = 25 * 60 * 60;

#[derive(Debug, PartialEq)]
pub struct StalePatch {
    pub at: usize,
    pub bytes: &'static [u8],
    pub is_primary: bool,
}

pub fn patches(memory: &[u8], now: i64) -> Vec<StalePatch> {
    let mark = |at| StalePatch { at: at + MARK.len() - 2, bytes: b"1", is_primary: false };
    let mut patches: Vec<_> = memmem::find_iter(memory, MARK).map(mark).collect();
    for (index, (requests, seconds)) in OPENSSL_LIMITS.into_iter().enumerate() {
        // unsigned int reseed_interval; time_t reseed_time; time_t reseed_time_interval;
        for end in memmem::find_iter(memory, &seconds.to_ne_bytes()).filter(|end| *end >= 12) {
            let seeded = i64::from_ne_bytes(memory[end - 8..end].try_into().expect("eight bytes"));
            if memory[end - 12..end - 8] == requests.to_ne_bytes() && (now - MAX_AGE..=now + 1).contains(&seeded) {
                patches.push(StalePatch { at: end - 8, bytes: &[0; 8], is_primary: index == 0 });
            }
        }
    }
    // SQLite keeps a ChaCha20 input and then its output, and asks the kernel for a new one if the first word is 0.
    for at in memmem::find_iter(memory, chacha::CONSTANT) {
        if let [input, output, ..] = memory[at..].as_chunks().0
            && chacha::block(chacha::words(input), 20) == *output
        {
            patches.push(StalePatch { at, bytes: &[0; 4], is_primary: false });
        }
    }
    patches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_time_between_openssls_limits_is_changed() {
        const NOW: i64 = 1_800_000_000;
        let generator = |requests: u32, seeded: i64| {
            [&requests.to_ne_bytes()[..], &seeded.to_ne_bytes(), &3600_i64.to_ne_bytes()].concat()
        };
        assert_eq!(patches(&generator(256, NOW - 5), NOW), [StalePatch { at: 4, bytes: &[0; 8], is_primary: true }]);
        assert_eq!(patches(&[generator(255, NOW), generator(256, 7)].concat(), NOW), []);
    }
}
