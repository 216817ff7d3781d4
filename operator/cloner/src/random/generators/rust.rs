//! The ChaCha generators of Rust's `rand` crate, as in an extension module: a key and a counter, with the last four
//! blocks of output beside them. The compiler chooses the order of the fields.

use memchr::memmem;

use super::chacha;
use super::generator::{Generator, MemoryWrite, Reseed, SeedOrigin, is_noise, words_of};
use super::search::GeneratorSearch;

const OUTPUT: usize = 256;
/// How far the output may be from the key.
const MAX_DISTANCE: usize = OUTPUT + 96;
/// After how many bytes `rand` 0.8 and 0.9 reseed a thread's generator. The number is one of its fields.
const THRESHOLD: u64 = 64 << 10;

struct RustGenerator {
    key: u64,
    counter: u64,
    rounds: usize,
    output: u64,
}

impl Reseed for RustGenerator {
    fn reseed(&self, key: &[u8; 32]) -> Vec<MemoryWrite> {
        vec![(self.key, key.to_vec()), (self.output + 4, output(key, self.counter, self.rounds))]
    }
}

/// The output before `counter`, without its first word. That is always spent, and `rand` 0.10 keeps an index there.
fn output(key: &[u8; 32], counter: u64, rounds: usize) -> Vec<u8> {
    (counter - 4..counter).flat_map(|counter| chacha::block(chacha::input(key, counter), rounds)).skip(4).collect()
}

pub fn suggests(words: &[u64; 6]) -> bool {
    words[5] == 0
        && words[4] & !0xffff_fffc == 0
        && words[4] != 0
        && words[..4].iter().filter(|word| is_noise(**word)).count() >= 3
}

pub fn chacha(search: &mut GeneratorSearch<'_>, address: u64, words: &[u64; 6]) -> Option<Generator> {
    let (key, counter): ([u8; 32], _) = (search.bytes(address)?, words[4]);
    let start = address.checked_sub(MAX_DISTANCE as u64)?;
    // Either end may lie outside the mapping.
    let halves = [start, address].map(|half| search.bytes::<MAX_DISTANCE>(half).unwrap_or([0; MAX_DISTANCE]));
    let near = halves.as_flattened();
    let (rounds, at) = [12, 20, 8].into_iter().find_map(|rounds| {
        let last = chacha::block(chacha::input(&key, counter - 1), rounds);
        Some((rounds, memmem::find(near, &last)?.checked_sub(OUTPUT - last.len())?))
    })?;
    let near: [u64; 2 * MAX_DISTANCE / 8] = words_of(near);
    let (first, last) = (at.min(MAX_DISTANCE) / 8, (at + OUTPUT).max(MAX_DISTANCE + 48) / 8);
    // A thread's generator is always seeded by the kernel, and lives in an `Rc` with no weak references.
    let is_counted = near[first.saturating_sub(6)..first].windows(2).any(|rc| (1..64).contains(&rc[0]) && rc[1] == 1);
    let has_threshold = near[first.saturating_sub(4)..near.len().min(last + 4)].contains(&THRESHOLD);
    let seed = if rounds == 12 && (is_counted || has_threshold) { SeedOrigin::Fresh } else { SeedOrigin::Lost };
    let state = Box::new(RustGenerator { key: address, counter, rounds, output: start + at as u64 });
    Some(Generator { name: "a generator of Rust's rand crate", seed, state })
}
