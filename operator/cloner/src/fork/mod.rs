//! Copy-on-write copies of a process that has threads, and that knows nothing of it.
//!
//! A restored process is frozen, and made to fork once, into a user namespace. That child is the *stem*: it has the
//! server's memory, one thread, and the capabilities to make namespaces, and it runs only tables of system calls that
//! the lease wrote. Each copy is a child of the stem. It gives up all that it would share with its siblings, gets the
//! server's threads back, drops its capabilities, and only then runs the server's code.
//!
//! | Module | Job |
//! |---|---|
//! | this one | answers the broker: the lease's first thread forks, and each copy has a thread for its connection |
//! | `stem` | the order of all steps |
//! | `trace`, `script` | have a process make system calls |
//! | `threads`, `memory`, `descriptors`, `program`, `root` | what a fork would lose or share, and its replacement |

mod descriptors;
mod memory;
mod program;
mod root;
mod script;
mod stem;
mod threads;
mod trace;

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::Scope;
use std::time::Duration;

use germline_wire::cloner::{self, Exit, Reply, Request};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use rustix::thread::UnshareFlags;

use self::memory::Mappings;
use self::script::Call;
use self::stem::{Fork, Stem};
use crate::cgroup::Cgroups;
use crate::error::{Error, Result, Step};
use crate::mounts::unshare;
use crate::place::{self, Answer, POD_CHECK, Place, readable};
use crate::stdio::Stdio;

/// How long a process may hold up its freezing, in seconds.
const PATIENCE: u32 = 30;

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

/// The fields of a thread's `stat`, from the third on. Those before it are the server's to choose.
fn stat(thread: Pid) -> io::Result<Vec<String>> {
    let text = String::from_utf8_lossy(&std::fs::read(format!("/proc/{thread}/stat"))?).into_owned();
    let (_, rest) = text.rsplit_once(") ").ok_or(io::ErrorKind::InvalidData)?;
    Ok(rest.trim_end().split(' ').map(Into::into).collect())
}

/// Freezes the lease's process, and serves forks of it until the broker or the pod has gone. It is dead afterwards.
pub fn serve(place: &Place, process: Pid, pipes: &[String], broker: &UnixStream) -> Result<()> {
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
    stem: Stem<'a>,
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
        let mut answer = Ok((Reply::Descriptors, vec![]));
        while place::reply(broker, answer) {
            while !readable(broker, POD_CHECK)? {
                if !self.place.pod.is_alive() {
                    return Ok(());
                }
                self.hear()?;
                self.spare.truncate((self.spare.len() * 3).div_ceil(4));
            }
            let Ok((Request::Fork, _)) = cloner::receive(broker) else { break };
            self.hear()?;
            answer = self.fork(scope);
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
        let fork = self.stem.fork(&cgroups, &stdio)?;
        let (place, teaches, tell) = (self.place, self.teaches.take(), self.tell.clone());
        let copy = Copy { place, fork, cgroups: Some(cgroups), oom_kills_before, teaches, tell };
        std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn_scoped(scope, move || copy.serve(&here))
            .step("start a thread")?;
        Ok((Reply::Descriptors, [there.into()].into_iter().chain(stdio.broker).collect()))
    }
}

/// Dropping it kills the copy.
struct Copy<'a> {
    place: &'a Place,
    fork: Fork,
    /// Present until it has been stopped.
    cgroups: Option<Cgroups>,
    oom_kills_before: Option<u64>,
    teaches: Option<&'a Mappings>,
    tell: mpsc::Sender<News>,
}

impl Copy<'_> {
    fn serve(mut self, broker: &UnixStream) {
        while let Ok((request, _)) = cloner::receive(broker)
            && place::reply(broker, self.answer(request))
        {}
    }

    fn answer(&mut self, request: Request) -> Answer {
        // Any other request may give it something that is not public.
        let teaches = self.teaches.take();
        let process = self.cgroups.as_ref().map(|_| self.fork.pid).ok_or(Error::Order("no process runs"));
        match request {
            Request::Stop { grace_ms } => {
                Ok((Reply::Stopped(self.stop(Duration::from_millis(grace_ms.into()))?), vec![]))
            }
            Request::Teach => {
                let mappings = teaches.ok_or(Error::Order("only the first fork teaches, before all else"))?;
                let _ = self.tell.send(News::Lesson(mappings.learn(process?)?));
                Ok((Reply::Descriptors, vec![]))
            }
            other => {
                if let Request::Show(_) = other {
                    // What it stages is then gone with this thread.
                    unshare(UnshareFlags::FS | UnshareFlags::NEWNS)?;
                }
                self.place.answer(other, process, &self.fork.network)
            }
        }
    }

    /// The copy is the first of its PID namespace, so once it has ended, all that it started has too.
    fn stop(&mut self, grace: Duration) -> Result<Exit> {
        let cgroups = self.cgroups.take().ok_or(Error::Order("no process runs"))?;
        let by_itself = readable(&self.fork.handle, grace);
        let _ = rustix::process::pidfd_send_signal(&self.fork.handle, Signal::KILL);
        while !readable(&self.fork.handle, POD_CHECK)? {}
        let status = stat(self.fork.pid).ok().and_then(|fields| fields.get(52 - 3)?.parse().ok());
        let exit =
            place::exit(status.unwrap_or(libc::SIGKILL), by_itself?, cgroups.oom_kills() > self.oom_kills_before);
        let _ = self.tell.send(News::Ended { child: self.fork.child, cgroups });
        Ok(exit)
    }
}

impl Drop for Copy<'_> {
    fn drop(&mut self) {
        let _ = self.stop(Duration::ZERO);
    }
}
