//! A random number generator that was found in memory, and the arithmetic that all kinds share.

/// A smaller seed is taken to be a constant. One random 31-bit seed in 16,384 is.
pub const MAX_CONSTANT: u64 = 1 << 17;
pub const MERSENNE_31: u64 = (1 << 31) - 1;

/// Where a generator's seed came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeedOrigin {
    /// The kernel or the clock, so each start of the server has its own.
    Fresh,
    /// Probably the kernel or the clock, but a large constant would look the same.
    Unknown,
    /// The seed cannot be recovered, so it may be a constant. The generator is left alone.
    Lost,
}

/// A generator that the server did not plainly seed with a constant.
pub struct Generator {
    pub name: &'static str,
    pub seed: SeedOrigin,
    pub(super) state: Box<dyn Reseed>,
}

/// Bytes for an address.
pub type MemoryWrite = (u64, Vec<u8>);

/// The state of one kind of generator.
pub trait Reseed: Send + Sync {
    fn reseed(&self, key: &[u8; 32]) -> Vec<MemoryWrite>;
}

impl Generator {
    /// The writes that seed it with `key`. A search recognises the new state too.
    pub fn reseed(&self, key: &[u8; 32]) -> Vec<MemoryWrite> {
        if self.seed == SeedOrigin::Lost { Vec::new() } else { self.state.reseed(key) }
    }
}

pub fn words_of<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}

/// Whether a word is neither a pointer nor a small number.
pub fn is_noise(word: u64) -> bool {
    !matches!(word >> 48, 0 | 0xffff)
}
