//! Keeps copies from repeating the random numbers of their germline.
//!
//! Every copy gets its own randomness from the kernel. But a generator inside the process is copied with its memory, so
//! each is renewed in one of three ways:
//!
//! - A generator that can reseed itself is marked as stale, in the checkpoint and in a zygote.
//! - Any other generator that `generators` recognises gets a new state in each copy.
//! - Python and Node load a `hook`, which knows their libraries and renews them when a new copy is signalled.
//!
//! Before the checkpoint, a [`RandomnessSurvey`] looks for randomness that none of these can renew. All this protects
//! honest servers. A hostile server can always choose its own numbers.

mod generators;
mod hook;
mod process;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::process::Pid;
use rustix::rand::GetRandomFlags;
use sha2::{Digest, Sha256};

use self::generators::generator::{Generator, SeedOrigin};
use self::generators::go;
pub use self::hook::HOOK_FILES;
use self::hook::HookMailbox;
use self::process::{LanguageRuntime, ProcessMemory, now, windows};
use crate::error::{ClonerError, ClonerResult, StepContext};

/// The file of a checkpoint that lists where its processes have generators.
const ADDRESSES_FILE: &str = "generators.json";
/// Bounds the search, because the server decides how many processes it has.
const MAX_PROCESSES: usize = 64;

/// The generators in a germline's processes, and whatever cannot be renewed.
#[derive(Default)]
pub struct RandomnessSurvey {
    /// Why copies would repeat random numbers.
    obstacles: Vec<String>,
    nodes: usize,
    addresses: Vec<u64>,
}

/// Examines the worker's processes.
pub fn survey() -> RandomnessSurvey {
    let mut survey = RandomnessSurvey::default();
    if let Err(error) = server_processes().and_then(|all| all.into_iter().try_for_each(|pid| survey.add(pid))) {
        survey.obstacles.push(error.to_string());
    }
    survey
}

impl RandomnessSurvey {
    fn add(&mut self, pid: Pid) -> ClonerResult<()> {
        let process = ProcessMemory::open(pid)?;
        let (name, runtime) = (process.name(), process.runtime()?);
        let mut add_obstacle = |why: String| self.obstacles.push(format!("the program {name:?} {why}"));
        let (generators, mailbox) = process.search(&runtime, &process.written()?)?;
        match (&runtime, mailbox) {
            (LanguageRuntime::Wrapper, _) => return Ok(()),
            (LanguageRuntime::Go(program), _) => {
                if let Some(function) = program.unrenewable() {
                    add_obstacle(format!(
                        "has the function {function:?}, which keeps random values that cannot be renewed"
                    ));
                } else if !generators.iter().any(|(_, generator)| generator.name == go::RUNTIME) {
                    add_obstacle("lacks the generator of Go 1.22 and later, so math/rand cannot be renewed".into());
                }
            }
            (_, Some(address)) => {
                HookMailbox(address).survey(&process)?.into_iter().for_each(&mut add_obstacle);
                self.nodes += usize::from(matches!(runtime, LanguageRuntime::Node));
            }
            (LanguageRuntime::Python, None) => {
                add_obstacle("did not load Germline's sitecustomize from PYTHONPATH".into())
            }
            (LanguageRuntime::Node, None) => add_obstacle("did not load Germline's hook from NODE_OPTIONS".into()),
            (LanguageRuntime::Other, None) => {
                add_obstacle("is not Python, Node or Go, so its generators cannot be renewed".into())
            }
        }
        if let Some((_, generator)) = generators.iter().find(|(_, generator)| generator.seed != SeedOrigin::Fresh) {
            add_obstacle(format!("has seeded {} with a value that may or may not be a constant", generator.name));
        }
        self.addresses.extend(generators.iter().map(|(address, _)| *address).chain(mailbox));
        Ok(())
    }

    /// Refuses a server whose copies could repeat random numbers.
    pub fn strict(mut self) -> ClonerResult<Self> {
        if self.obstacles.is_empty() { Ok(self) } else { Err(ClonerError::Randomness(self.obstacles.swap_remove(0))) }
    }

    /// Accepts any server. Whatever can be renewed is still renewed.
    pub fn lenient(self) -> Self {
        if let Some(reason) = self.obstacles.first() {
            tracing::warn!(reason, "copies may repeat random numbers, because spec.copyMethod forces a method");
        }
        Self { nodes: 0, ..self }
    }

    /// Marks the generators in the checkpoint as stale, and saves the addresses of the others. Fails unless OpenSSL's
    /// generator was found for each Node process.
    pub fn finish(self, checkpoint: &Path) -> ClonerResult<()> {
        let mut with_openssl = 0;
        for entry in fs::read_dir(checkpoint.join("images")).step("list the checkpoint")?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b"pages-") {
                let file =
                    File::options().read(true).write(true).open(entry.path()).step("open the checkpoint's memory")?;
                let size = file.metadata().step("measure the checkpoint")?.len();
                with_openssl += usize::from(mark_stale(&file, 0..size)?);
            }
        }
        if with_openssl < self.nodes {
            return Err(ClonerError::Randomness("this Node does not use OpenSSL's generator".into()));
        }
        let addresses = serde_json::to_vec(&self.addresses).step("encode the generators' addresses")?;
        fs::write(checkpoint.join(ADDRESSES_FILE), addresses).step("save the generators' addresses")
    }
}

/// Renews the worker's processes, which have just been restored from this checkpoint. Their hooks are still to be run.
pub fn restored(checkpoint: &Path) -> ClonerResult<Vec<(Pid, Renewal)>> {
    let addresses = fs::read(checkpoint.join(ADDRESSES_FILE)).step("read the generators' addresses")?;
    let addresses: Vec<u64> = serde_json::from_slice(&addresses).step("decode the generators' addresses")?;
    let renew = |pid| {
        let process = ProcessMemory::open(pid)?;
        let renewal = Renewal::at(&process, &addresses)?;
        renewal.reseed(pid).map(|()| (pid, renewal))
    };
    server_processes()?.into_iter().map(renew).collect()
}

/// Gives all threads of a twin's Go programs the same generator. It is chance how many threads a start has made, and
/// which of them will run the call.
pub fn align_go_threads(seed: u32) -> ClonerResult<()> {
    let key = Sha256::digest(seed.to_le_bytes()).into();
    for pid in server_processes()? {
        let process = ProcessMemory::open(pid)?;
        let runtime @ LanguageRuntime::Go(_) = process.runtime()? else { continue };
        let (generators, _) = process.search(&runtime, &process.written()?)?;
        for (address, _) in generators.iter().filter(|(_, generator)| generator.name == go::RUNTIME) {
            let (start, state) = go::restart(*address, &key);
            process.write(start, &state)?;
        }
    }
    Ok(())
}

/// What must be done in each copy of one process.
pub struct Renewal {
    generators: Vec<Generator>,
    mailbox: Option<HookMailbox>,
    has_hook_work: bool,
}

impl Renewal {
    /// Searches a zygote's whole memory. It has run since it was restored, and may have seeded its generators again.
    ///
    /// The mailbox is taken from the process's renewal when it was `restored`. A new search could find a stale copy of
    /// its text, such as in the registers that a signal saved on the stack.
    pub fn of_zygote(pid: Pid, restored: Option<&Self>) -> ClonerResult<Self> {
        let process = ProcessMemory::open(pid)?;
        let written = process.written()?;
        written.iter().try_for_each(|run| mark_stale(&process.memory, run.clone()).map(drop))?;
        let mailbox = restored.and_then(|restored| restored.mailbox);
        let has_hook_work = mailbox.is_some_and(|mailbox| mailbox.has_work(&process));
        Ok(Self { mailbox, has_hook_work, ..Self::within(&process, &process.runtime()?, &written)? })
    }

    /// Searches only these addresses. A Go process is searched in full, because its runtime may have started a thread
    /// since.
    fn at(process: &ProcessMemory, addresses: &[u64]) -> ClonerResult<Self> {
        let runtime = process.runtime()?;
        let parts = match runtime {
            LanguageRuntime::Go(_) => process.written()?,
            _ => addresses.iter().map(|address| *address..address + 48).collect(),
        };
        Self::within(process, &runtime, &parts)
    }

    fn within(process: &ProcessMemory, runtime: &LanguageRuntime, parts: &[Range<u64>]) -> ClonerResult<Self> {
        let (generators, mailbox) = process.search(runtime, parts)?;
        Ok(Self {
            generators: generators.into_iter().map(|(_, generator)| generator).collect(),
            mailbox: mailbox.map(HookMailbox),
            has_hook_work: mailbox.is_some_and(|address| HookMailbox(address).has_work(process)),
        })
    }

    /// Gives each generator of a copy a new state.
    pub fn reseed(&self, copy: Pid) -> ClonerResult<()> {
        let process = ProcessMemory::open(copy)?;
        self.generators.iter().try_for_each(|generator| {
            let mut key = [0; 32];
            rustix::rand::getrandom(&mut key, GetRandomFlags::empty()).step("draw a seed")?;
            generator.reseed(&key).iter().try_for_each(|(address, bytes)| process.write(*address, bytes))
        })
    }

    /// Has the hook of a running copy renew what it knows, and waits until it has.
    pub fn run_hook(&self, copy: Pid) -> ClonerResult<()> {
        self.mailbox.filter(|_| self.has_hook_work).map_or(Ok(()), |mailbox| mailbox.renew(&ProcessMemory::open(copy)?))
    }

    /// Has the hook of a running process free its garbage.
    pub fn collect_garbage(&self, process: Pid) -> ClonerResult<()> {
        self.mailbox.map_or(Ok(()), |mailbox| mailbox.collect_garbage(&ProcessMemory::open(process)?))
    }

    pub fn has_hook_work(&self) -> bool {
        self.has_hook_work
    }

    /// Has the hook of a running copy forget what it knows, and note what is drawn from now on.
    pub fn watch_draws(&self, copy: Pid) -> ClonerResult<()> {
        self.mailbox.map_or(Ok(()), |mailbox| mailbox.watch(&ProcessMemory::open(copy)?))
    }

    /// Fails if the copy holds something random that it has drawn since [`Self::watch_draws`].
    pub fn check_draws(&self, copy: Pid) -> ClonerResult<()> {
        let (Some(mailbox), process) = (self.mailbox, ProcessMemory::open(copy)?) else { return Ok(()) };
        let kept =
            mailbox.survey(&process)?.or(mailbox.has_work(&process).then(|| "has a new generator or pool".into()));
        kept.map_or(Ok(()), |what| Err(io::Error::other(format!("it {what}")))).step("share the server's draws")
    }
}

/// Every process in the worker's PID namespace except the worker itself and zombies.
fn server_processes() -> ClonerResult<Vec<Pid>> {
    let entries = fs::read_dir("/proc").step("list the server's processes")?.flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let all: Vec<_> = pids.filter(|pid| !pid.is_init() && fs::read_link(format!("/proc/{pid}/exe")).is_ok()).collect();
    if all.len() > MAX_PROCESSES {
        return Err(io::Error::other(format!("there are more than {MAX_PROCESSES}")))
            .step("search the server's processes");
    }
    Ok(all)
}

/// Marks the generators in a part of some memory as stale, and returns whether OpenSSL's primary one was among them.
fn mark_stale(memory: &File, part: Range<u64>) -> ClonerResult<bool> {
    let (now, mut has_primary) = (now(), false);
    let patch = |offset, window: &[u8]| {
        generators::patches(window, now).into_iter().try_for_each(|patch| {
            has_primary |= patch.is_primary;
            memory.write_all_at(patch.bytes, offset + patch.at as u64)
        })
    };
    windows(memory, part, patch).step("mark the generators as stale").map(|()| has_primary)
}
