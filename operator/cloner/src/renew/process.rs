//! One of a server's processes: its program and its memory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use libc::PROT_WRITE;
use rustix::process::Pid;

use crate::error::{Result, Step};
use crate::generators::{Generator, Memory, OVERLAP, Search, go};
use crate::pages::MAX_MAPPED;
use crate::texts;

/// A Go program is held in memory while its process is searched.
const MAX_PROGRAM_BYTES: u64 = 256 << 20;
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// Programs that only start others, or that make no keys.
const WRAPPERS: [&str; 13] =
    ["ash", "bash", "busybox", "cat", "dash", "dumb-init", "sh", "sleep", "tee", "timeout", "tini", "uv", "uvx"];

pub enum Runtime {
    Python,
    Node,
    Go(Box<go::Program>),
    Wrapper,
    Other,
}

/// Generators with their addresses, and the address of the hook's mailbox.
pub type Findings = (Vec<(u64, Generator)>, Option<u64>);

pub struct Process {
    pub pid: Pid,
    pub memory: File,
}

impl Memory for Process {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.memory.read_exact_at(buffer, address).is_ok()
    }
}

impl Process {
    pub fn open(pid: Pid) -> Result<Self> {
        let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
        Ok(Self { pid, memory: memory.step("open the server's memory")? })
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write_all_at(bytes, address).step("write to the server's memory")
    }

    /// Its program's name.
    pub fn name(&self) -> String {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default();
        program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn runtime(&self) -> Result<Runtime> {
        Ok(match &*self.name() {
            "node" | "nodejs" => Runtime::Node,
            name if name.starts_with("python") => Runtime::Python,
            name if WRAPPERS.contains(&name) => Runtime::Wrapper,
            _ => self.go().step("read the server's program")?.map_or(Runtime::Other, |go| Runtime::Go(go.into())),
        })
    }

    fn go(&self) -> io::Result<Option<go::Program>> {
        let read = |name: &str, limit: u64| {
            let file = File::open(format!("/proc/{}/{name}", self.pid))?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
            file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = read("exe", MAX_PROGRAM_BYTES)?;
        let settings = [read("cmdline", MAX_SETTINGS_BYTES)?, read("environ", MAX_SETTINGS_BYTES)?].concat();
        Ok(go::Program::is_in(&bytes).then(|| go::Program::new(bytes, settings)))
    }

    /// The runs of private pages that it has written to.
    pub fn written(&self) -> Result<Vec<Range<u64>>> {
        let smaps = fs::read(format!("/proc/{}/smaps", self.pid)).step("list the server's mappings")?;
        let mut mappings = texts::mappings(&String::from_utf8_lossy(&smaps));
        mappings.retain(|mapping| mapping.protection & PROT_WRITE != 0 && !mapping.is_shared);
        if mappings.iter().map(|mapping| mapping.range.end - mapping.range.start).sum::<u64>() > MAX_MAPPED {
            let why = format!("it maps more than {} GiB", MAX_MAPPED >> 30);
            return Err(io::Error::other(why)).step("search the server's memory");
        }
        let mut runs: Vec<Range<u64>> = Vec::new();
        for mapping in mappings {
            for run in mapping.written(self.pid)? {
                match runs.last_mut() {
                    Some(last) if last.end == run.start => last.end = run.end,
                    _ => runs.push(run),
                }
            }
        }
        Ok(runs)
    }

    pub fn search(&self, runtime: &Runtime, parts: &[Range<u64>]) -> Result<Findings> {
        let go = if let Runtime::Go(program) = runtime { Some(&**program) } else { None };
        let mut search = Search::new(self, go, now());
        for part in parts {
            // A part may be another process's, or may have been unmapped since.
            let _ = windows(&self.memory, part.clone(), |address, window| {
                search.look(address, window);
                Ok(())
            });
        }
        if search.is_exhausted() {
            return Err(io::Error::other("it has too many generators")).step("search the server's memory");
        }
        Ok((search.generators.into_iter().collect(), search.mailbox))
    }
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64)
}

/// Shows `look` a part of the file in overlapping pieces, each with its offset.
pub fn windows(file: &File, part: Range<u64>, mut look: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
    const STEP: usize = 1 << 20;
    let mut buffer = vec![0; (STEP + OVERLAP).min((part.end - part.start) as usize)];
    part.clone().step_by(STEP).try_for_each(|offset| {
        let length = buffer.len().min((part.end - offset) as usize);
        file.read_exact_at(&mut buffer[..length], offset)?;
        look(offset, &buffer[..length])
    })
}
