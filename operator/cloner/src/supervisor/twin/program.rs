//! Closes the two ways in which a new program gets the time or random bytes without a system call: the vDSO, and the
//! bytes at `AT_RANDOM`.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use libc::*;

/// The vDSO's functions that read a clock, and the system calls that do the same.
#[cfg(target_arch = "x86_64")]
const FUNCTIONS: &[(&CStr, c_long)] = &[
    (c"__vdso_clock_gettime", SYS_clock_gettime),
    (c"__vdso_gettimeofday", SYS_gettimeofday),
    (c"__vdso_time", SYS_time),
];
#[cfg(target_arch = "aarch64")]
const FUNCTIONS: &[(&CStr, c_long)] =
    &[(c"__kernel_clock_gettime", SYS_clock_gettime), (c"__kernel_gettimeofday", SYS_gettimeofday)];

/// Each function's offset in the vDSO, and the code that replaces it. They come from the cloner's own vDSO, which is the
/// same, so nothing that a server can change is parsed.
static PATCHES: LazyLock<Vec<(u64, Vec<u8>)>> = LazyLock::new(|| patches().unwrap_or_default());

/// `mov eax, NUMBER; syscall; ret`
#[cfg(target_arch = "x86_64")]
fn system_call(number: c_long) -> Vec<u8> {
    [&[0xb8][..], &(number as u32).to_le_bytes(), &[0x0f, 0x05, 0xc3]].concat()
}

/// `bti c; mov x8, NUMBER; svc 0; ret`
#[cfg(target_arch = "aarch64")]
fn system_call(number: c_long) -> Vec<u8> {
    [0xd503_245f, 0xd280_0008 | (number as u32) << 5, 0xd400_0001, 0xd65f_03c0].map(u32::to_le_bytes).concat()
}

fn patches() -> Option<Vec<(u64, Vec<u8>)>> {
    const DYNAMIC_SYMBOLS: u64 = 11;
    let (memory, vdso) = (File::open("/proc/self/mem").ok()?, auxiliary("self", AT_SYSINFO_EHDR).ok()?);
    let bytes = |at: u64, length: usize| {
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, vdso + at).ok().map(|()| bytes)
    };
    let number = |at, length| Some(bytes(at, length)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)));
    // The offsets are those of Elf64_Ehdr, Elf64_Shdr and Elf64_Sym.
    let (first, count) = (number(0x28, 8)?, number(0x3c, 2)?);
    let section = |index: u64| first + index * 64;
    let table = (0..count).map(section).find(|section| number(section + 4, 4) == Some(DYNAMIC_SYMBOLS))?;
    let (symbols, size) = (number(table + 0x18, 8)?, number(table + 0x20, 8)?);
    let names = number(section(number(table + 0x28, 4)?) + 0x18, 8)?;
    let patch = |(name, call): &(&CStr, c_long)| {
        let name = name.to_bytes_with_nul();
        let has_name = |symbol: &u64| {
            number(*symbol, 4).and_then(|at| bytes(names + at, name.len())).is_some_and(|found| found == name)
        };
        Some((number((symbols..symbols + size).step_by(24).find(has_name)? + 8, 8)?, system_call(*call)))
    };
    FUNCTIONS.iter().map(patch).collect()
}

/// An entry of a process's auxiliary vector.
fn auxiliary(process: &str, key: u64) -> io::Result<u64> {
    let vector = fs::read(format!("/proc/{process}/auxv"))?;
    let words: Vec<_> = vector.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let value = words.as_chunks().0.iter().find_map(|[found, value]| (*found == key).then_some(*value));
    value.ok_or(io::ErrorKind::NotFound.into())
}

/// Does nothing if the thread's program has been prepared. The writes go to the process's private copies of the pages.
pub fn prepare(thread: pid_t, random: impl FnOnce() -> Vec<u8>) -> io::Result<()> {
    let (thread, (offset, code)) = (thread.to_string(), PATCHES.first().ok_or(io::ErrorKind::Unsupported)?);
    let memory = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))?;
    let (vdso, mut present) = (auxiliary(&thread, AT_SYSINFO_EHDR)?, vec![0; code.len()]);
    memory.read_exact_at(&mut present, vdso.wrapping_add(*offset))?;
    if present == *code {
        return Ok(());
    }
    PATCHES.iter().try_for_each(|(offset, code)| memory.write_all_at(code, vdso.wrapping_add(*offset)))?;
    memory.write_all_at(&random(), auxiliary(&thread, AT_RANDOM)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_clock_function_of_this_kernel_is_found_and_no_patches_overlap() {
        let mut patches = PATCHES.clone();
        patches.sort();
        assert_eq!(patches.len(), FUNCTIONS.len());
        assert!(patches.array_windows().all(|[(first, code), (second, _)]| first + code.len() as u64 <= *second));
    }
}
