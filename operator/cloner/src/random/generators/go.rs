//! Go's generators: the runtime's ChaCha8 states, from which the top-level functions of `math/rand` and `math/rand/v2`
//! draw since Go 1.22, and the sources that `rand.NewSource` makes.

use memchr::memmem;

use super::chacha;
use super::generator::{Generator, MERSENNE_31, MemoryWrite, Reseed, SeedOrigin, is_noise, words_of};
use super::go_program::LENGTH;
use super::search::GeneratorSearch;

const NEW_CHACHA: &[u8] = b"math/rand/v2.NewChaCha8\0";

const OUTPUT: u64 = 256;
/// How far into the runtime's record of a thread its ChaCha8 state may be, and where a goroutine points to its thread.
const MAX_THREAD_OFFSET: u64 = 4096;
const THREAD_OF_GOROUTINE: u64 = 48;

const LAG: usize = 334;
const MULTIPLIER: u64 = 48271;
const INVERSE: u64 = 1_899_818_559;
/// How many times 607 numbers back a source's seed is looked for.
const MAX_LAPS: usize = 1024;

enum GoGenerator {
    ChaCha { output: u64, counter: u32 },
    Source { address: u64 },
}

impl Reseed for GoGenerator {
    fn reseed(&self, key: &[u8; 32]) -> Vec<MemoryWrite> {
        match *self {
            Self::ChaCha { output: address, counter } => vec![(address, [&output(key, counter)[..], key].concat())],
            Self::Source { address } => {
                let words = [0, LAG as u64].into_iter().chain(spread(words_of::<1>(key)[0]));
                vec![(address, words.flat_map(u64::to_le_bytes).collect())]
            }
        }
    }
}

pub const RUNTIME: &str = "Go's runtime";

/// Puts the ChaCha8 state whose key is at this address at the start of the stream of `key`.
pub fn restart(address: u64, key: &[u8; 32]) -> MemoryWrite {
    let (position, length, counter) = (0_u32, 32, 0);
    let rest = [position, length, counter].map(u32::to_le_bytes);
    (address - OUTPUT, [&output(key, counter), &key[..], rest.as_flattened()].concat())
}

/// Four blocks with their words interleaved. Go adds only the key back to a block.
fn output(key: &[u8; 32], counter: u32) -> Vec<u8> {
    let inputs = [0, 1, 2, 3].map(|lane| chacha::input(key, (counter + lane).into()));
    let blocks = inputs.map(|input| chacha::permute(input, 8));
    let word = |index: usize| {
        let (row, lane) = (index / 4, index % 4);
        blocks[lane][row].wrapping_add(if (4..12).contains(&row) { inputs[lane][row] } else { 0 })
    };
    (0..64).flat_map(|index| word(index).to_le_bytes()).collect()
}

/// The end of `chacha8rand.State`: the key, the output's position and length, and the counter.
pub fn suggests_chacha(words: &[u64; 6]) -> bool {
    matches!(words[4] >> 32, 28 | 32)
        && words[4] as u32 <= 32
        && words[5] as u32 & !12 == 0
        && words[..4].iter().filter(|word| is_noise(**word)).count() >= 3
}

pub fn chacha(search: &mut GeneratorSearch<'_>, address: u64, words: &[u64; 6]) -> Option<Generator> {
    let (key, counter, start): ([u8; 32], _, _) =
        (search.bytes(address)?, words[5] as u32, address.checked_sub(OUTPUT)?);
    if search.bytes::<{ OUTPUT as usize }>(start)?[..] != output(&key, counter) {
        return None;
    }
    // The state that seeds new threads lies between its erased seed and a flag.
    let is_global =
        search.bytes(start.wrapping_sub(32)) == Some([0; 32]) && search.bytes(address + 48) == Some([1, 0, 0, 0]);
    // A thread's record starts with a pointer to a goroutine that points back.
    let is_thread = |record: u64| {
        let goroutine = search.word(record).filter(|pointer| *pointer != 0 && !is_noise(*pointer));
        goroutine.and_then(|goroutine| search.word(goroutine.wrapping_add(THREAD_OF_GOROUTINE))) == Some(record)
    };
    let state = Box::new(GoGenerator::ChaCha { output: start, counter });
    if is_global || (1..MAX_THREAD_OFFSET / 8).map(|back| start.wrapping_sub(8 * back)).any(is_thread) {
        return Some(Generator { name: RUNTIME, seed: SeedOrigin::Fresh, state });
    }
    let program = &search.go?.bytes;
    search.steps += program.len() as u64 / 32;
    let is_constant = key.is_ascii() || memmem::find(program, &key).is_some();
    let is_own = !is_constant && memmem::find(program, NEW_CHACHA).is_some();
    is_own.then_some(Generator { name: "Go's rand.NewChaCha8", seed: SeedOrigin::Lost, state })
}

/// `rngSource`: two positions at a fixed distance, and 607 words.
pub fn suggests_source(words: &[u64; 6]) -> bool {
    words[0] < LENGTH as u64
        && words[1] == (words[0] + LAG as u64) % LENGTH as u64
        && words[2..].iter().filter(|word| is_noise(**word)).count() >= 3
}

pub fn source(search: &mut GeneratorSearch<'_>, address: u64) -> Option<Generator> {
    let program = search.go?;
    let (table, bytes) = (program.table.as_ref()?, search.bytes::<{ 8 * (LENGTH + 2) }>(address)?);
    let (mut tap, mut words) = (words_of::<1>(&bytes)[0] as usize % LENGTH, words_of::<LENGTH>(&bytes[16..]));
    if words.iter().filter(|word| !is_noise(**word)).count() > 4 {
        return None;
    }
    let state = Box::new(GoGenerator::Source { address });
    let found = |seed| Some(Generator { name: "Go's rand.NewSource", seed, state });
    for _ in 0..MAX_LAPS {
        search.steps += 4096;
        if tap == 0 && words == spread(words[0]) {
            return found(SeedOrigin::Fresh);
        } else if let Some(seed) = (tap == 0).then(|| seed_of(&words, table)).flatten() {
            search.steps += program.bytes.len() as u64 / 32;
            return if program.has_constant(seed) { None } else { found(SeedOrigin::Fresh) };
        }
        for tap in tap..LENGTH {
            let feed = (tap + LAG) % LENGTH;
            words[feed] = words[feed].wrapping_sub(words[tap]);
        }
        tap = 0;
    }
    found(SeedOrigin::Lost)
}

/// The seed with which `Seed` makes exactly these words.
fn seed_of(words: &[u64; LENGTH], table: &[u64; LENGTH]) -> Option<u64> {
    let makes_all = |seed: &u64| {
        let mut state = (0..20).fold(*seed, |state, _| state * MULTIPLIER % MERSENNE_31);
        let mut next = |shift: u32| {
            state = state * MULTIPLIER % MERSENNE_31;
            state << shift
        };
        words.iter().zip(table).all(|(word, cooked)| next(40) ^ next(20) ^ next(0) == word ^ cooked)
    };
    // The first word shows the low 20 bits of the 23rd number after the seed, and hides them under the 22nd.
    let (first, back) = (words[0] ^ table[0], |state: u64| state * INVERSE % MERSENNE_31);
    let guesses = (0..1 << 11).map(|high| high << 20 | first & 0xf_ffff);
    let fitting = guesses.filter(|guess| (back(*guess) << 20 ^ guess ^ first) as u32 == 0);
    fitting.map(|guess| (0..23).fold(guess, |state, _| back(state))).find(makes_all)
}

/// A source's words that follow from the first, by which a later search knows them.
fn spread(first: u64) -> [u64; LENGTH] {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&first.to_le_bytes());
    let mut words = words_of(&chacha::stream(&key, 8 * LENGTH));
    words[0] = first;
    words
}
