//! Copy-on-write copies of a process that has threads, and that knows nothing of it.
//!
//! A restored process is frozen, and made to fork once. That child joins a user namespace and is the *stem*: it has the
//! server's memory, one thread, and the capabilities to make namespaces, and it runs only tables of system calls that
//! the lease wrote. Each copy is a child of the stem. It gives up all that it would share with its siblings, gets the
//! server's threads back, drops its capabilities, and only then runs the server's code.
//!
//! | Module | Job |
//! |---|---|
//! | this one, `copy` | answer the broker: the lease's first thread forks, and each copy has a thread for the rest |
//! | `users`, `stem`, `raise` | the steps that are taken once, and those for each copy |
//! | `trace`, `script` | have a process make system calls |
//! | `threads`, `memory`, `descriptors`, `root`, `clock`, `listeners` | what a fork would lose or share, and its replacement |

mod clock;
mod copy;
mod descriptors;
mod listeners;
mod memory;
mod raise;
mod root;
mod script;
mod stem;
mod threads;
mod trace;
mod users;

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use germline_protocol::cloner::{ClonerReply, ClonerRequest};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit};

use self::copy::Copy;
pub use self::listeners::listener;
use self::memory::Mappings;
use self::script::Call;
use self::stem::Stem;
use crate::cgroup::Cgroups;
use crate::error::{Error, Result, Step};
use crate::place::{self, Answer, POD_CHECK, Place, readable};
use crate::stdio::Stdio;
use crate::supervisor::Supervisor;

/// How long a process may hold up its freezing, in seconds.
const PATIENCE: u32 = 30;
/// How long after the last fork a few empty cgroups are kept, so that calls that come now and then remove none.
const SPARE_FOR: Duration = Duration::from_secs(20);
/// What the kernel adds to the name of a file that no longer has it.
const DELETED: &str = " (deleted)";

/// What a copy's thread tells the first one.
enum News {
    Lesson(Vec<Call>),
    /// The copy and all it started are dead, and its cgroups are empty.
    Ended {
        child: u64,
        cgroups: Cgroups,
    },
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Unforkable(why.into()))
}

/// Where one of a frozen process's links in `/proc` leads. The name of a deleted file could by now be anything's.
fn path_of(process: Pid, link: &str) -> Result<PathBuf> {
    let path = std::fs::read_link(format!("/proc/{process}/{link}")).step("read the server's links")?;
    if path.to_string_lossy().ends_with(DELETED) { refuse(format!("uses the deleted file {path:?}")) } else { Ok(path) }
}

fn open(process: Pid) -> Result<OwnedFd> {
    rustix::process::pidfd_open(process, PidfdFlags::empty()).step("open the server's process")
}

/// A duplicate of one of a process's descriptors.
fn take(process: &OwnedFd, number: i32) -> Result<OwnedFd> {
    rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty()).step("take the server's descriptor")
}

/// The fields of a thread's `stat`, from the third on.
fn stat(thread: Pid) -> io::Result<Vec<String>> {
    let text = String::from_utf8_lossy(&std::fs::read(format!("/proc/{thread}/stat"))?).into_owned();
    crate::texts::stat(&text).ok_or(io::ErrorKind::InvalidData.into())
}

/// Freezes the lease's process, and serves forks of it until the broker or the pod has gone. It is dead afterwards.
pub fn serve(place: &Place, process: Pid, pipes: &[String], supervisor: Supervisor, broker: &UnixStream) -> Result<()> {
    let shares = place.attach.shares.ok_or(Error::Order("only a pod with shares has forks"))?;
    let limit = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .step("allow more descriptors")?;
    let (stem, mappings) = match impatiently(|| Stem::new(place, process, pipes)) {
        Ok(made) => made,
        Err(error) => {
            trace::kill(process);
            place::reply(broker, Err(error));
            return Ok(());
        }
    };
    // A fork can have a listener only once the one that it inherits is closed.
    drop(supervisor);
    let (tell, news) = mpsc::channel();
    let mut nursery = Nursery { place, stem, shares, spare: Vec::new(), teaches: Some(&mappings), tell, news: &news };
    std::thread::scope(|scope| {
        let served = nursery.serve(scope, broker);
        let _ = broker.shutdown(Shutdown::Both);
        // Every copy lives in its PID namespace.
        trace::kill(process);
        served
    })
}

/// Interrupts any wait of `work` that goes on for too long.
fn impatiently<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn again(_: libc::c_int) {
        // SAFETY: `alarm` is async-signal-safe.
        unsafe { libc::alarm(1) };
    }
    // SAFETY: all zeros is a valid action, and the handler has the right signature.
    unsafe {
        let action = libc::sigaction { sa_sigaction: again as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut());
        libc::alarm(PATIENCE);
    }
    let result = work();
    // SAFETY: it takes only a number.
    unsafe { libc::alarm(0) };
    result
}

struct Nursery<'a> {
    place: &'a Place,
    stem: Stem,
    shares: u32,
    /// Empty cgroups. The kernel is slow to free a removed one, and a copy can read nothing of its own.
    spare: Vec<Cgroups>,
    /// Present until the first fork has been made.
    teaches: Option<&'a Mappings>,
    tell: mpsc::Sender<News>,
    news: &'a mpsc::Receiver<News>,
}

impl<'a> Nursery<'a> {
    fn serve<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>, broker: &UnixStream) -> Result<()> {
        let mut answer = Ok((ClonerReply::Descriptors, vec![]));
        while place::reply(broker, answer) {
            let idle_since = Instant::now();
            while !readable(broker, POD_CHECK)? {
                if !self.place.pod.is_alive() {
                    return Ok(());
                }
                self.hear()?;
                let kept = if idle_since.elapsed() < SPARE_FOR { (self.spare.len() * 3).div_ceil(4) } else { 0 };
                self.spare.truncate(kept);
            }
            let Ok((request, _)) = germline_ipc::receive(broker) else { break };
            self.hear()?;
            answer = match request {
                ClonerRequest::Fork => self.fork(scope),
                _ => Err(Error::Order("a stem only forks")),
            };
        }
        Ok(())
    }

    fn hear(&mut self) -> Result<()> {
        for news in self.news.try_iter() {
            match news {
                News::Lesson(calls) => self.stem.learn(&calls)?,
                News::Ended { child, cgroups } => {
                    self.stem.reap(child);
                    self.spare.push(cgroups);
                }
            }
        }
        Ok(())
    }

    fn fork<'scope>(&mut self, scope: &'scope Scope<'scope, 'a>) -> Answer {
        let cgroups = self.spare.pop().map_or_else(|| self.place.pod.cgroups.share(self.shares), Ok)?;
        let (stdio, (here, there)) = (Stdio::new(&self.place.pod.user)?, UnixStream::pair().step("make a connection")?);
        let oom_kills_before = cgroups.oom_kills();
        cgroups.freeze(false)?;
        let fork = self.stem.fork(&cgroups.doors(self.place.pod.user.uid.as_raw())?, &stdio)?;
        let (place, teaches, tell) = (self.place, self.teaches.take(), self.tell.clone());
        let copy = Copy { place, fork, cgroups: Some(cgroups), oom_kills_before, teaches, tell };
        std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn_scoped(scope, move || copy.serve(&here))
            .step("start a thread")?;
        Ok((ClonerReply::Descriptors, [there.into()].into_iter().chain(stdio.broker).collect()))
    }
}
