//! ChaCha's rounds, with which Go's, Rust's and SQLite's generators are confirmed. Go and SQLite use them in forms that
//! no cipher crate offers. Nothing is encrypted here.

pub const CONSTANT: &[u8; 16] = b"expand 32-byte k";

/// A block's input: the constant, the key, and a counter with no nonce.
pub fn input(key: &[u8; 32], counter: u64) -> [u32; 16] {
    let mut bytes = [0; 64];
    bytes[..16].copy_from_slice(CONSTANT);
    bytes[16..48].copy_from_slice(key);
    bytes[48..56].copy_from_slice(&counter.to_le_bytes());
    words(&bytes)
}

pub fn words(bytes: &[u8; 64]) -> [u32; 16] {
    std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]))
}

pub fn permute(mut state: [u32; 16], rounds: usize) -> [u32; 16] {
    for round in 0..rounds {
        for a in 0..4 {
            // Columns and diagonals take turns.
            let [b, c, d] = [1, 2, 3].map(|row| row * 4 + (a + row * (round % 2)) % 4);
            for (sum, term, mixed, turn) in [(a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)] {
                state[sum] = state[sum].wrapping_add(state[term]);
                state[mixed] = (state[mixed] ^ state[sum]).rotate_left(turn);
            }
        }
    }
    state
}

pub fn block(input: [u32; 16], rounds: usize) -> [u8; 64] {
    let (stirred, mut bytes) = (permute(input, rounds), [0; 64]);
    for (index, word) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *word = stirred[index].wrapping_add(input[index]).to_le_bytes();
    }
    bytes
}

/// The key's first bytes of output.
pub fn stream(key: &[u8; 32], length: usize) -> Vec<u8> {
    (0..).flat_map(|counter| block(input(key, counter), 8)).take(length).collect()
}
