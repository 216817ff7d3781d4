//! Replaces the `fork` module on architectures other than x86-64, where Restore and Fork are not supported.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use crate::error::{ClonerError, ClonerResult};
use crate::pod::attached::AttachedPod;
use crate::random::Renewal;
use crate::reply::reply;
use crate::supervisor::Supervisor;

pub fn listener(_: Pid) -> ClonerResult<OwnedFd> {
    Err(ClonerError::Unforkable(format!("runs on {}, and Restore needs x86-64", std::env::consts::ARCH)))
}

pub fn serve(
    _: &AttachedPod,
    _: Pid,
    _: &[String],
    _: &[(Pid, Renewal)],
    _: Supervisor,
    broker: &UnixStream,
) -> ClonerResult<()> {
    reply(broker, Err(ClonerError::Unforkable(format!("runs on {}, and Fork needs x86-64", std::env::consts::ARCH))));
    Ok(())
}
