//! Keeps copies from repeating the random numbers of their germline.
//!
//! The kernel's randomness differs in every copy. A generator inside the process does not, so each is renewed in one of
//! three ways:
//!
//! - One that can seed itself again is marked as stale, in the checkpoint and in a stem.
//! - Any other that `generators` recognises gets a new state, which is written into each copy.
//! - Python and Node run a hook, which knows their libraries' state and renews it when a new copy is signalled.
//!
//! Before the checkpoint, a [`Survey`] looks for what none of these reaches. This serves honest servers. A hostile one
//! can always choose its own numbers.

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

pub use self::hook::FILES as HOOK_FILES;
use self::hook::Mailbox;
use self::process::{Process, Runtime, now, windows};
use crate::error::{Error, Result, Step};
use crate::generators::{self, Generator, Seed, go};

/// The file of a checkpoint that lists where its processes have generators.
const PLACES: &str = "generators.json";
/// Each is searched, and the tenant chooses their number.
const MAX_PROCESSES: usize = 64;

/// What a germline's processes hold.
#[derive(Default)]
pub struct Survey {
    /// Why copies would repeat random numbers.
    obstacles: Vec<String>,
    nodes: usize,
    places: Vec<u64>,
}

/// Examines the lease's processes.
pub fn survey() -> Survey {
    let mut survey = Survey::default();
    if let Err(error) = tenants().and_then(|all| all.into_iter().try_for_each(|pid| survey.add(pid))) {
        survey.obstacles.push(error.to_string());
    }
    survey
}

impl Survey {
    fn add(&mut self, pid: Pid) -> Result<()> {
        let process = Process::open(pid)?;
        let (name, runtime) = (process.name(), process.runtime()?);
        let mut object = |why: String| self.obstacles.push(format!("the program {name:?} {why}"));
        let (generators, mailbox) = process.search(&runtime, &process.written()?)?;
        match (&runtime, mailbox) {
            (Runtime::Wrapper, _) => return Ok(()),
            (Runtime::Go(program), _) => {
                if let Some(function) = program.unrenewable() {
                    object(format!("has the function {function:?}, which keeps random values that cannot be renewed"));
                } else if !generators.iter().any(|(_, generator)| generator.name == go::RUNTIME) {
                    object("lacks the generator of Go 1.22 and later, so math/rand cannot be renewed".into());
                }
            }
            (_, Some(address)) => {
                Mailbox(address).ask(&process)?.into_iter().for_each(&mut object);
                self.nodes += usize::from(matches!(runtime, Runtime::Node));
            }
            (Runtime::Python, None) => object("did not load Germline's sitecustomize from PYTHONPATH".into()),
            (Runtime::Node, None) => object("did not load Germline's hook from NODE_OPTIONS".into()),
            (Runtime::Other, None) => object("is not Python, Node or Go, so its generators cannot be renewed".into()),
        }
        if let Some((_, generator)) = generators.iter().find(|(_, generator)| generator.seed != Seed::Fresh) {
            object(format!("has seeded {} with a value that may or may not be a constant", generator.name));
        }
        self.places.extend(generators.iter().map(|(address, _)| *address).chain(mailbox));
        Ok(())
    }

    /// Refuses a server whose copies could repeat random numbers.
    pub fn strict(mut self) -> Result<Self> {
        if self.obstacles.is_empty() { Ok(self) } else { Err(Error::Randomness(self.obstacles.swap_remove(0))) }
    }

    /// Accepts any server. All that can be renewed still is.
    pub fn lenient(self) -> Self {
        if let Some(reason) = self.obstacles.first() {
            tracing::warn!(reason, "copies may repeat random numbers, because spec.copyMethod forces a method");
        }
        Self { nodes: 0, ..self }
    }

    /// Marks the generators in the checkpoint as stale, and notes where the others are. Each Node process must have had
    /// one of OpenSSL's.
    pub fn finish(self, checkpoint: &Path) -> Result<()> {
        let mut with_openssl = 0;
        for entry in fs::read_dir(checkpoint.join("images")).step("list the checkpoint")?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b"pages-") {
                let file =
                    File::options().read(true).write(true).open(entry.path()).step("open the checkpoint's memory")?;
                let size = file.metadata().step("measure the checkpoint")?.len();
                with_openssl += usize::from(expire(&file, 0..size)?);
            }
        }
        if with_openssl < self.nodes {
            return Err(Error::Randomness("this Node does not use OpenSSL's generator".into()));
        }
        let places = serde_json::to_vec(&self.places).step("encode the generators' addresses")?;
        fs::write(checkpoint.join(PLACES), places).step("save the generators' addresses")
    }
}

/// Renews the lease's processes, which have just been restored from this checkpoint. Their hooks are still to be run.
pub fn restored(checkpoint: &Path) -> Result<Vec<(Pid, Renewal)>> {
    let places = fs::read(checkpoint.join(PLACES)).step("read the generators' addresses")?;
    let places: Vec<u64> = serde_json::from_slice(&places).step("decode the generators' addresses")?;
    let renew = |pid| {
        let process = Process::open(pid)?;
        let renewal = Renewal::at(&process, &places)?;
        renewal.reseed(pid).map(|()| (pid, renewal))
    };
    tenants()?.into_iter().map(renew).collect()
}

/// What must be done in each copy of one process.
pub struct Renewal {
    generators: Vec<Generator>,
    /// Present if the hook has something to renew.
    mailbox: Option<Mailbox>,
}

impl Renewal {
    /// The frozen process has run since it was restored, and may have seeded its generators again.
    pub fn of_stem(pid: Pid) -> Result<Self> {
        let process = Process::open(pid)?;
        let written = process.written()?;
        written.iter().try_for_each(|run| expire(&process.memory, run.clone()).map(drop))?;
        Self::within(&process, &process.runtime()?, &written)
    }

    /// Looks only at these addresses, unless the process is Go's, whose runtime may have started a thread since.
    fn at(process: &Process, places: &[u64]) -> Result<Self> {
        let runtime = process.runtime()?;
        let parts = match runtime {
            Runtime::Go(_) => process.written()?,
            _ => places.iter().map(|place| *place..place + 48).collect(),
        };
        Self::within(process, &runtime, &parts)
    }

    fn within(process: &Process, runtime: &Runtime, parts: &[Range<u64>]) -> Result<Self> {
        let (generators, mailbox) = process.search(runtime, parts)?;
        Ok(Self {
            generators: generators.into_iter().map(|(_, generator)| generator).collect(),
            mailbox: mailbox.map(Mailbox).filter(|mailbox| mailbox.has_work(process)),
        })
    }

    /// Gives each generator of a copy a new state.
    pub fn reseed(&self, copy: Pid) -> Result<()> {
        let process = Process::open(copy)?;
        self.generators.iter().try_for_each(|generator| {
            let mut key = [0; 32];
            rustix::rand::getrandom(&mut key, GetRandomFlags::empty()).step("draw a seed")?;
            generator.reseed(&key).iter().try_for_each(|(address, bytes)| process.write(*address, bytes))
        })
    }

    /// Has the hook of a running copy renew what it knows, and waits until it has.
    pub fn run_hook(&self, copy: Pid) -> Result<()> {
        self.mailbox.as_ref().map_or(Ok(()), |mailbox| mailbox.renew(&Process::open(copy)?))
    }
}

/// The lease's processes but itself. A zombie has no program, and is left out.
fn tenants() -> Result<Vec<Pid>> {
    let entries = fs::read_dir("/proc").step("list the server's processes")?.flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let all: Vec<_> = pids.filter(|pid| !pid.is_init() && fs::read_link(format!("/proc/{pid}/exe")).is_ok()).collect();
    if all.len() > MAX_PROCESSES {
        return Err(io::Error::other(format!("there are more than {MAX_PROCESSES}")))
            .step("search the server's processes");
    }
    Ok(all)
}

/// Marks the generators in a part of some memory as stale, and says whether OpenSSL's primary one was among them.
fn expire(memory: &File, part: Range<u64>) -> Result<bool> {
    let (now, mut has_primary) = (now(), false);
    let patch = |offset, window: &[u8]| {
        generators::patches(window, now).into_iter().try_for_each(|patch| {
            has_primary |= patch.is_primary;
            memory.write_all_at(patch.bytes, offset + patch.at as u64)
        })
    };
    windows(memory, part, patch).step("mark the generators as stale").map(|()| has_primary)
}
