//! Go's generators: the runtime's ChaCha8 states, from which the top-level functions of `math/rand` and `math/rand/v2`
//! draw since Go 1.22, and the sources that `rand.NewSource` makes.

use memchr::memmem;

use super::{Generator, MAX_CONSTANT, MERSENNE_31, Search, Seed, Write, chacha, go_code, is_noise, words_of};

const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
/// Functions whose state cannot be found in memory. The linker keeps a function's name, even in a stripped program,
/// only if the program can call it.
const UNRENEWABLE: [&str; 10] = [
    "github.com/google/uuid.EnableRandPool",
    "go.mongodb.org/mongo-driver/bson/primitive.NewObjectID",
    "go.mongodb.org/mongo-driver/v2/bson.NewObjectID",
    "mgo/bson.NewObjectId",
    "github.com/rs/xid.New",
    "github.com/nats-io/nuid.Next",
    "github.com/oklog/ulid/v2.Make",
    "github.com/oklog/ulid/v2.DefaultEntropy",
    "golang.org/x/exp/rand.NewSource",
    "math/rand/v2.NewPCG",
];
const NEW_CHACHA: &[u8] = b"math/rand/v2.NewChaCha8\0";

const OUTPUT: u64 = 256;
/// How far into the runtime's record of a thread its ChaCha8 state may be, and where a goroutine points to its thread.
const THREAD_REACH: u64 = 4096;
const THREAD_OF_GOROUTINE: u64 = 48;

const LENGTH: usize = 607;
const LAG: usize = 334;
/// The first words of the table that `Seed` mixes into a source.
const TABLE_START: [i64; 2] = [-4181792142133755926, -4576982950128230565];
const MULTIPLIER: u64 = 48271;
const INVERSE: u64 = 1_899_818_559;
/// How many times 607 numbers back a source's seed is looked for.
const MAX_LAPS: usize = 1024;

/// A Go program's file.
pub struct Program {
    bytes: Vec<u8>,
    table: Option<[u64; LENGTH]>,
    /// Its command line and environment.
    settings: Vec<u8>,
}

impl Program {
    /// Whether this part of a file shows that it is a Go program.
    pub fn is_in(window: &[u8]) -> bool {
        memmem::find(window, BUILD_INFO).is_some()
    }

    pub fn new(bytes: Vec<u8>, settings: Vec<u8>) -> Self {
        let start = memmem::find(&bytes, TABLE_START.map(i64::to_le_bytes).as_flattened());
        let table = start.and_then(|start| bytes.get(start..start + 8 * LENGTH)).map(words_of);
        Self { bytes, table, settings }
    }

    /// A function of the program that keeps random numbers where they cannot be renewed.
    pub fn unrenewable(&self) -> Option<&str> {
        let is_linked = |name: &&str| memmem::find(&self.bytes, format!("{name}\0").as_bytes()).is_some();
        UNRENEWABLE.into_iter().find(is_linked).or_else(|| go_code::keeper(&self.bytes))
    }

    /// Whether a seed is written down: in a variable, in an x86 instruction that loads a register, or in a setting.
    fn has_constant(&self, seed: u64) -> bool {
        let is_seed = |number: i64| number.rem_euclid(MERSENNE_31 as i64) as u64 == seed;
        let is_short = |at: usize| {
            matches!(self.bytes[..at].last(), Some(0xb8..=0xbf)) || self.bytes[at + 4..].starts_with(&[0; 4])
        };
        let long = |at: usize| self.bytes[at + 2..].first_chunk().map(|number| i64::from_le_bytes(*number));
        let mut longs = [b"\x48\xb8", b"\x48\xbb"].into_iter().flat_map(|load| memmem::find_iter(&self.bytes, load));
        let numbers = self.settings.split(|byte| !byte.is_ascii_digit());
        seed < MAX_CONSTANT
            // What `Seed` takes in the place of 0.
            || seed == 89482311
            || memmem::find_iter(&self.bytes, &(seed as u32).to_le_bytes()).any(is_short)
            || longs.any(|at| long(at).is_some_and(is_seed))
            || numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()).any(is_seed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    ChaCha { output: u64, counter: u32 },
    Source { address: u64 },
}

impl State {
    pub fn reseed(&self, key: &[u8; 32]) -> Vec<Write> {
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

/// Four blocks with their words interleaved. Go adds only the key back to a block.
fn output(key: &[u8; 32], counter: u32) -> Vec<u8> {
    let inputs = [0, 1, 2, 3].map(|lane| chacha::input(key, (counter + lane).into()));
    let blocks = inputs.map(|input| chacha::stir(input, 8));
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

pub fn chacha(search: &mut Search<'_>, address: u64, words: &[u64; 6]) -> Option<Generator> {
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
    let state = super::State::Go(State::ChaCha { output: start, counter });
    if is_global || (1..THREAD_REACH / 8).map(|back| start.wrapping_sub(8 * back)).any(is_thread) {
        return Some(Generator { name: RUNTIME, seed: Seed::Fresh, state });
    }
    let program = &search.go?.bytes;
    search.steps += program.len() as u64 / 32;
    let is_constant = key.is_ascii() || memmem::find(program, &key).is_some();
    let is_own = !is_constant && memmem::find(program, NEW_CHACHA).is_some();
    is_own.then_some(Generator { name: "Go's rand.NewChaCha8", seed: Seed::Lost, state })
}

/// `rngSource`: two positions at a fixed distance, and 607 words.
pub fn suggests_source(words: &[u64; 6]) -> bool {
    words[0] < LENGTH as u64
        && words[1] == (words[0] + LAG as u64) % LENGTH as u64
        && words[2..].iter().filter(|word| is_noise(**word)).count() >= 3
}

pub fn source(search: &mut Search<'_>, address: u64) -> Option<Generator> {
    let program = search.go?;
    let (table, bytes) = (program.table.as_ref()?, search.bytes::<{ 8 * (LENGTH + 2) }>(address)?);
    let (mut tap, mut words) = (words_of::<1>(&bytes)[0] as usize % LENGTH, words_of::<LENGTH>(&bytes[16..]));
    if words.iter().filter(|word| !is_noise(**word)).count() > 4 {
        return None;
    }
    let state = super::State::Go(State::Source { address });
    let found = |seed| Some(Generator { name: "Go's rand.NewSource", seed, state });
    for _ in 0..MAX_LAPS {
        search.steps += 4096;
        if tap == 0 && words == spread(words[0]) {
            return found(Seed::Fresh);
        } else if let Some(seed) = (tap == 0).then(|| seed_of(&words, table)).flatten() {
            search.steps += program.bytes.len() as u64 / 32;
            return if program.has_constant(seed) { None } else { found(Seed::Fresh) };
        }
        for tap in tap..LENGTH {
            let feed = (tap + LAG) % LENGTH;
            words[feed] = words[feed].wrapping_sub(words[tap]);
        }
        tap = 0;
    }
    found(Seed::Lost)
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
