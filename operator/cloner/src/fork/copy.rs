//! Answers the broker's requests about one fork, in a thread of its own.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use germline_protocol::cloner::{ClonerReply, ClonerRequest, Exit};
use rustix::process::Signal;
use rustix::thread::UnshareFlags;

use super::memory::Mappings;
use super::raise::Fork;
use super::{News, stat};
use crate::cgroup::Cgroups;
use crate::error::{Error, Result};
use crate::mounts::unshare;
use crate::place::{self, Answer, POD_CHECK, Place, readable};

/// Dropping it kills the copy.
pub struct Copy<'a> {
    pub place: &'a Place,
    pub fork: Fork,
    /// Present until it has been stopped.
    pub cgroups: Option<Cgroups>,
    pub oom_kills_before: Option<u64>,
    pub teaches: Option<&'a Mappings>,
    pub tell: mpsc::Sender<News>,
}

impl Copy<'_> {
    pub fn serve(mut self, broker: &UnixStream) {
        let Some(cgroups) = &self.cgroups else { return };
        let (network, _supervisor) = match self.fork.raise(self.place, cgroups) {
            Ok(raised) => raised,
            Err(error) => {
                place::reply(broker, Err(error));
                return;
            }
        };
        let mut answer = Ok((ClonerReply::Descriptors, vec![]));
        while place::reply(broker, answer)
            && let Ok((request, _)) = germline_ipc::receive(broker)
        {
            answer = self.answer(request, &network);
        }
    }

    fn answer(&mut self, request: ClonerRequest, network: &OwnedFd) -> Answer {
        // Any other request may lead to something that is not public.
        let teaches = self.teaches.take_if(|_| {
            !matches!(
                request,
                ClonerRequest::Listen { .. } | ClonerRequest::Freezer | ClonerRequest::Activity | ClonerRequest::Renew
            )
        });
        let process = self.cgroups.as_ref().map(|_| self.fork.pid).ok_or(Error::Order("no process runs"));
        match request {
            ClonerRequest::Stop { grace_ms } => {
                Ok((ClonerReply::Stopped(self.stop(Duration::from_millis(grace_ms.into()))?), vec![]))
            }
            ClonerRequest::Renew => {
                self.fork.steps.renewal.run_hook(process?).map(|()| (ClonerReply::Descriptors, vec![]))
            }
            ClonerRequest::Teach => {
                let mappings = teaches.ok_or(Error::Order("only the first fork teaches, before all else"))?;
                let _ = self.tell.send(News::Lesson(mappings.learn(process?)?));
                Ok((ClonerReply::Descriptors, vec![]))
            }
            other => {
                if let ClonerRequest::Show(_) = other {
                    // What it stages is then gone with this thread.
                    unshare(UnshareFlags::FS | UnshareFlags::NEWNS)?;
                }
                let cgroups = self.cgroups.as_ref().ok_or(Error::Order("no process runs"))?;
                self.place.answer(other, process, cgroups, network)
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
