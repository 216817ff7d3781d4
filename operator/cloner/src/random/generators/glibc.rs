//! glibc's `rand` and `random`, which are one generator, and its `drand48` family. Both can be run backwards to find
//! their seed.

use super::chacha;
use super::generator::{Generator, MAX_CONSTANT, MERSENNE_31, MemoryWrite, Reseed, SeedOrigin};
use super::search::GeneratorSearch;

const DEGREE: usize = 31;
const SEPARATION: usize = 3;
const MULTIPLIER_48: u64 = 0x5_deec_e66d;
const INVERSE_48: u64 = 0xdfe0_5bcb_1365;
const MASK_48: u64 = (1 << 48) - 1;
/// How far from now a seed from the clock may be. Programs mix in their process id or the microseconds.
const CLOCK_SPREAD: i64 = 1 << 21;
/// How many numbers back a seed is looked for.
const MAX_DRAWS: u64 = 1 << 18;

/// Any bytes are a valid state.
struct GlibcGenerator {
    address: u64,
    length: usize,
}

impl Reseed for GlibcGenerator {
    fn reseed(&self, key: &[u8; 32]) -> Vec<MemoryWrite> {
        vec![(self.address, chacha::stream(key, self.length))]
    }
}

/// `struct random_data`: pointers to the front, the rear and the table, the type, degree and separation, and the end.
pub fn suggests_random(words: &[u64; 6]) -> bool {
    words[3] == 3 | (DEGREE as u64) << 32
        && words[4] as u32 == SEPARATION as u32
        && words[5].wrapping_sub(words[2]) == 4 * DEGREE as u64
}

pub fn random(search: &mut GeneratorSearch<'_>, words: &[u64; 6]) -> Option<Generator> {
    let bytes: [u8; 4 * DEGREE] = search.bytes(words[2])?;
    let mut table: [u32; DEGREE] = std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    let mut rear = usize::try_from(words[1].checked_sub(words[2])? / 4).ok().filter(|rear| *rear < DEGREE)?;
    let first = (0..MAX_DRAWS).find_map(|_| {
        search.steps += 1;
        rear = (rear + DEGREE - 1) % DEGREE;
        let front = (rear + SEPARATION) % DEGREE;
        table[front] = table[front].wrapping_sub(table[rear]);
        let follows = |pair: &[u32]| u64::from(pair[0]) * 16807 % MERSENNE_31 == u64::from(pair[1]);
        (rear == 0 && table[1..].windows(2).all(follows)).then_some(table[0])
    });
    // A program that never calls `srand` has the seed 1, and counts on later numbers being different.
    let seed = if first == Some(1) { SeedOrigin::Fresh } else { origin(first.as_slice(), search.now)? };
    let state = Box::new(GlibcGenerator { address: words[2], length: bytes.len() });
    Some(Generator { name: "C's rand", seed, state })
}

/// `struct drand48_data`: this state and the last, the addend 11, a flag, and the multiplier.
pub fn suggests_drand48(words: &[u64; 6]) -> bool {
    words[2] == MULTIPLIER_48 && words[1] >> 32 == 0x1_000b
}

pub fn drand48(search: &mut GeneratorSearch<'_>, address: u64, words: &[u64; 6]) -> Option<Generator> {
    search.steps += MAX_DRAWS;
    let earlier = |state: &u64| Some(state.wrapping_sub(11).wrapping_mul(INVERSE_48) & MASK_48);
    let past = || std::iter::successors(Some(words[0] & MASK_48), earlier).take(MAX_DRAWS as usize);
    // `srand48` puts its seed above these 16 bits, which also come round by themselves.
    let seeds: Vec<_> = past().filter(|state| state & 0xffff == 0x330e).map(|state| (state >> 16) as u32).collect();
    let seed = if past().any(|state| state == 0) { SeedOrigin::Fresh } else { origin(&seeds, search.now)? };
    Some(Generator { name: "C's drand48", seed, state: Box::new(GlibcGenerator { address, length: 6 }) })
}

/// Classifies the first candidate seed that is either a time or a small constant. Returns `None` for a constant.
fn origin(seeds: &[u32], now: i64) -> Option<SeedOrigin> {
    let is_time = |seed: u32| (now - CLOCK_SPREAD..now + CLOCK_SPREAD).contains(&i64::from(seed));
    match seeds.iter().find(|seed| is_time(**seed) || u64::from(**seed) < MAX_CONSTANT) {
        Some(seed) => is_time(*seed).then_some(SeedOrigin::Fresh),
        None => Some(SeedOrigin::Unknown),
    }
}
