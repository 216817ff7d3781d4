//! What every connection from the broker has, whether its process was started, restored or forked.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use germline_protocol::cloner::{Attach, ClonerReply, ClonerRequest, Exit};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use crate::cgroup::Cgroups;
use crate::error::{Error, Result, Step};
use crate::files::Trees;
use crate::image::Image;
use crate::mounts::Mounts;
use crate::network;
use crate::pod::Pod;

/// The runtime does not kill what it did not start, and cannot remove a cgroup that is in use. So a lease looks this
/// often for the end of its pod.
pub const POD_CHECK: Duration = Duration::from_millis(250);

pub type Answer = Result<(ClonerReply, Vec<OwnedFd>)>;

/// A pod that is ready for processes.
pub struct Place {
    pub pod: Pod,
    pub mounts: Mounts,
    pub attach: Attach,
    pub _image: Image,
}

impl Place {
    /// Answers a request that neither makes nor ends a process. `cgroups` and `network` are those of the process, or of the next one.
    pub fn answer(&self, request: ClonerRequest, process: Result<Pid>, cgroups: &Cgroups, network: &OwnedFd) -> Answer {
        let descriptors = match request {
            ClonerRequest::Show(data) => {
                Trees::clone_from(&self.pod, &self.mounts, &self.attach, data)?.show(process?).map(|()| vec![])?
            }
            ClonerRequest::Listen { address, udp } => vec![network::listen(network, address, udp)?],
            ClonerRequest::Socket { ipv6, inside } => {
                vec![network::socket(if inside { network } else { &self.pod.network }, ipv6)?]
            }
            ClonerRequest::Open { path } => self.pod.file(&path)?.into_iter().collect(),
            ClonerRequest::Freezer => cgroups.freezer()?,
            ClonerRequest::Activity => return Ok((ClonerReply::Activity(cgroups.activity()), vec![])),
            ClonerRequest::Terminate => cgroups.signal(Signal::TERM).map(|()| vec![])?,
            _ => return Err(Error::Order("this connection does not take it")),
        };
        Ok((ClonerReply::Descriptors, descriptors))
    }
}

/// Says whether the broker is still there.
pub fn reply(broker: &UnixStream, answer: Answer) -> bool {
    let (reply, descriptors) = answer.unwrap_or_else(|error| (ClonerReply::Failed(error.to_failure()), vec![]));
    germline_ipc::send(broker, &reply, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>()).is_ok()
}

/// Reads a wait status. `by_itself` says that the process had ended before it was killed.
pub fn exit(status: i32, by_itself: bool, out_of_memory: bool) -> Exit {
    match libc::WTERMSIG(status) {
        _ if out_of_memory => Exit::OutOfMemory,
        0 => Exit::Code(libc::WEXITSTATUS(status)),
        libc::SIGKILL if !by_itself => Exit::Killed,
        signal => Exit::Signal(signal),
    }
}

pub fn readable(descriptor: &impl AsFd, timeout: Duration) -> Result<bool> {
    let timeout = timeout.try_into().expect("timeouts are short");
    let mut watched = [PollFd::new(descriptor, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&timeout))).step("wait")? > 0)
}
