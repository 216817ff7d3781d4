//! Reads a process's memory within a budget, because the server controls what is found there.

use std::collections::BTreeMap;

use super::generator::Generator;
use super::go_program::GoProgram;

const MAX_GENERATORS: usize = 4096;
/// How many steps of arithmetic one process may cost, which is a few seconds.
const MAX_STEPS: u64 = 1 << 29;
/// A process's memory.
pub trait ReadMemory {
    /// Fills the buffer from this address, and returns whether it could.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

/// A search of one process.
pub struct GeneratorSearch<'a> {
    memory: &'a dyn ReadMemory,
    pub(super) go: Option<&'a GoProgram>,
    pub(super) now: i64,
    pub(super) steps: u64,
    /// By the address of the words that identified each.
    pub generators: BTreeMap<u64, Generator>,
    pub mailbox: Option<u64>,
}

impl<'a> GeneratorSearch<'a> {
    pub fn new(memory: &'a dyn ReadMemory, go: Option<&'a GoProgram>, now: i64) -> Self {
        Self { memory, go, now, steps: 0, generators: BTreeMap::new(), mailbox: None }
    }

    /// Whether it gave up, because too much of the memory looks like generators.
    pub fn is_exhausted(&self) -> bool {
        self.steps > MAX_STEPS || self.generators.len() > MAX_GENERATORS
    }

    pub(super) fn confirm(&mut self, check: impl FnOnce(&mut Self) -> Option<Generator>) -> Option<Generator> {
        self.steps += 256;
        if self.is_exhausted() { None } else { check(self) }
    }

    pub(super) fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        self.steps += 256;
        let mut bytes = [0; N];
        self.memory.read(address, &mut bytes).then_some(bytes)
    }

    pub(super) fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }
}
