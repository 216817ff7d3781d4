//! Recognises random number generators in a server's memory, and works out new states for them.
//!
//! It needs no symbols. A few words suggest a generator, and the generator's own arithmetic confirms it. The server
//! chooses every byte, so all searches are bounded. Nothing here does I/O, so that `fuzz/run` can include it.
//!
//! | Module | Generators |
//! |---|---|
//! | `stale` | those that seed themselves again after one fixed write: OpenSSL's, SQLite's and the hooks' |
//! | `glibc`, `go`, `rust` | those that need a new state in each copy |
//! | `go_code` | Go functions that keep random bytes, which cannot be renewed |

mod chacha;
mod glibc;
pub mod go;
mod go_code;
mod rust;
mod stale;

use std::collections::BTreeMap;

pub use self::stale::patches;

/// How much of one window of memory the next must repeat, so that no generator is missed at the border.
pub const OVERLAP: usize = 256;
/// A hook's mailbox starts with this text, at an address that is a multiple of 8.
pub const MAILBOX: &[u8; 24] = b"germline-hook-mailbox-v1";
/// A smaller seed is taken to be a constant. One random 31-bit seed in 16,384 is.
const MAX_CONSTANT: u64 = 1 << 17;
const MAX_GENERATORS: usize = 4096;
/// How many steps of arithmetic one process may cost, which is a few seconds.
const MAX_STEPS: u64 = 1 << 29;
const MERSENNE_31: u64 = (1 << 31) - 1;

/// A process's memory.
pub trait Memory {
    /// Fills the buffer from this address, and says whether it could.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

/// Where a generator's seed came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seed {
    /// The kernel or the clock, so each start of the server has its own.
    Fresh,
    /// Probably such a source, though a large constant would look the same.
    Unknown,
    /// Either, with no way to tell.
    Lost,
}

/// A generator that the server did not plainly seed with a constant.
#[derive(Clone, Debug, PartialEq)]
pub struct Generator {
    pub name: &'static str,
    pub seed: Seed,
    state: State,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Glibc(glibc::State),
    Go(go::State),
    Rust(rust::State),
}

/// Bytes for an address.
pub type Write = (u64, Vec<u8>);

impl Generator {
    /// The writes that seed it with `key`. A search recognises the new state too.
    pub fn reseed(&self, key: &[u8; 32]) -> Vec<Write> {
        match &self.state {
            _ if self.seed == Seed::Lost => Vec::new(),
            State::Glibc(state) => state.reseed(key),
            State::Go(state) => state.reseed(key),
            State::Rust(state) => state.reseed(key),
        }
    }
}

/// A search of one process.
pub struct Search<'a> {
    memory: &'a dyn Memory,
    go: Option<&'a go::Program>,
    now: i64,
    steps: u64,
    /// By the address of the words that gave each away.
    pub generators: BTreeMap<u64, Generator>,
    pub mailbox: Option<u64>,
}

impl<'a> Search<'a> {
    pub fn new(memory: &'a dyn Memory, go: Option<&'a go::Program>, now: i64) -> Self {
        Self { memory, go, now, steps: 0, generators: BTreeMap::new(), mailbox: None }
    }

    /// Whether it gave up, because too much of the memory looks like generators.
    pub fn is_exhausted(&self) -> bool {
        self.steps > MAX_STEPS || self.generators.len() > MAX_GENERATORS
    }

    /// Searches a window of the memory. `start` is its address, a multiple of 8.
    pub fn look(&mut self, start: u64, window: &[u8]) {
        let words: Vec<_> = window.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let mailbox = words_of::<3>(MAILBOX);
        for (address, words) in (start..).step_by(8).zip(words.array_windows::<6>()) {
            let found = if glibc::suggests_random(words) {
                self.confirm(|search| glibc::random(search, words))
            } else if glibc::suggests_drand48(words) {
                self.confirm(|search| glibc::drand48(search, address, words))
            } else if self.go.is_some() && go::suggests_chacha(words) {
                self.confirm(|search| go::chacha(search, address, words))
            } else if self.go.is_some() && go::suggests_source(words) {
                self.confirm(|search| go::source(search, address))
            } else if rust::suggests(words) {
                self.confirm(|search| rust::chacha(search, address, words))
            } else {
                if words[0] == mailbox[0] && words[..3] == mailbox {
                    self.mailbox = Some(address);
                }
                continue;
            };
            self.generators.extend(found.map(|generator| (address, generator)));
        }
    }

    fn confirm(&mut self, check: impl FnOnce(&mut Self) -> Option<Generator>) -> Option<Generator> {
        self.steps += 256;
        if self.is_exhausted() { None } else { check(self) }
    }

    fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        self.steps += 256;
        let mut bytes = [0; N];
        self.memory.read(address, &mut bytes).then_some(bytes)
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }
}

fn words_of<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

/// Whether a word is neither a pointer nor a small number.
fn is_noise(word: u64) -> bool {
    !matches!(word >> 48, 0 | 0xffff)
}
