//! Keeps copies from repeating the random numbers of their germline.
//!
//! The kernel's randomness differs in every copy. A generator inside the process does not, so its state is marked as
//! stale in the checkpoint and in a stem, and each copy seeds it anew at its first use:
//!
//! - OpenSSL reseeds a generator whose last seeding is too long ago, so that time is set to 1970.
//! - Python and Node run a hook, which watches a mark in its own memory.
//! - Go's `crypto/rand` asks the kernel each time.
//!
//! This serves honest servers. A hostile one can always choose its own numbers.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use germline_wire::pod::HOOKS;
use memchr::memmem;

use crate::error::{Error, Result, Step};
use crate::generators::patches;

pub const PYTHON_HOOK: (&str, &str) = ("sitecustomize.py", include_str!("../hooks/sitecustomize.py"));
pub const NODE_HOOK: (&str, &str) = ("renew.cjs", include_str!("../hooks/renew.cjs"));

const GO_BUILD_INFO: &[u8] = b"\xff Go buildinf:";
const MAX_PROGRAM_BYTES: u64 = 1 << 30;
const MAX_PROGRAMS: usize = 8;
/// Programs that only start others, or that make no keys.
const WRAPPERS: [&str; 13] =
    ["ash", "bash", "busybox", "cat", "dash", "dumb-init", "sh", "sleep", "tee", "timeout", "tini", "uv", "uvx"];

/// How many Node processes run, if the randomness of all the lease's processes can be renewed.
pub fn survey() -> Result<usize> {
    let (mut nodes, mut in_go) = (0, HashSet::new());
    for process in fs::read_dir("/proc").step("list the server's processes")?.flatten() {
        let is_tenants =
            process.file_name().to_str().and_then(|pid| pid.parse::<u32>().ok()).is_some_and(|pid| pid != 1);
        // A zombie has no program.
        let Some(program) = fs::read_link(process.path().join("exe")).ok().filter(|_| is_tenants) else { continue };
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let holds = |(hook, _): (&str, &str)| {
            let open = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
            open.filter_map(|entry| fs::read_link(entry.path()).ok()).any(|file| file == Path::new(HOOKS).join(hook))
        };
        if name.starts_with("node") && holds(NODE_HOOK) {
            nodes += 1;
        } else if !(holds(PYTHON_HOOK) || WRAPPERS.contains(&&*name) || is_go(&process.path().join("exe"), &mut in_go))
        {
            let why = match () {
                () if name.starts_with("python") => "did not load Germline's sitecustomize from PYTHONPATH",
                () if name.starts_with("node") => "did not load Germline's hook from NODE_OPTIONS",
                () => "is not Python, Node or Go, so its generators cannot be renewed",
            };
            return Err(Error::Randomness(format!("the program {name:?} {why}")));
        }
    }
    Ok(nodes)
}

/// Each program is read once, and only a few are: the tenant chooses their number and size.
fn is_go(program: &Path, known: &mut HashSet<(u64, u64)>) -> bool {
    let Ok(file) = fs::metadata(program) else { return false };
    if !known.insert((file.dev(), file.ino())) {
        return true;
    }
    let mut found = false;
    let search = |_, window: &[u8]| {
        found |= memmem::find(window, GO_BUILD_INFO).is_some();
        Ok(())
    };
    known.len() <= MAX_PROGRAMS
        && File::open(program)
            .and_then(|program| windows(&program, 0..file.len().min(MAX_PROGRAM_BYTES), search))
            .is_ok()
        && found
}

/// Marks the generators in a checkpoint's memory as stale. Each of `nodes` must have had one of OpenSSL's.
pub fn expire(images: &Path, nodes: usize) -> Result<()> {
    let mut with_openssl = 0;
    for entry in fs::read_dir(images).step("list the checkpoint")?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"pages-") {
            let file =
                File::options().read(true).write(true).open(entry.path()).step("open the checkpoint's memory")?;
            let size = file.metadata().step("measure the checkpoint")?.len();
            with_openssl += usize::from(expire_in(&file, 0..size)?);
        }
    }
    (with_openssl >= nodes).then_some(()).ok_or(Error::Randomness("this Node does not use OpenSSL's generator".into()))
}

/// Marks the generators in a part of some memory as stale, and says whether OpenSSL's primary one was among them.
pub fn expire_in(memory: &File, part: Range<u64>) -> Result<bool> {
    let (now, mut has_primary) = (SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64), false);
    let patch = |offset, window: &[u8]| {
        patches(window, now).into_iter().try_for_each(|patch| {
            has_primary |= patch.is_primary;
            memory.write_all_at(patch.bytes, offset + patch.at as u64)
        })
    };
    windows(memory, part, patch).step("mark the generators as stale").map(|()| has_primary)
}

/// Shows `look` a part of the file in overlapping pieces, each with its offset.
fn windows(file: &File, part: Range<u64>, mut look: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    let mut buffer = vec![0; (STEP + 64).min((part.end - part.start) as usize)];
    part.clone().step_by(STEP).try_for_each(|offset| {
        let length = buffer.len().min((part.end - offset) as usize);
        file.read_exact_at(&mut buffer[..length], offset)?;
        look(offset, &buffer[..length])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generators::MARK;

    #[test]
    fn both_hooks_have_the_mark() {
        let mark = std::str::from_utf8(&MARK[..MARK.len() - 1]).unwrap();
        assert!(PYTHON_HOOK.1.contains(mark) && NODE_HOOK.1.contains(mark));
    }
}
