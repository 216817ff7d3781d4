//! The three pipes between a process and the broker.

use std::os::fd::OwnedFd;

use rustix::pipe::PipeFlags;

use super::user::PodUser;
use crate::error::{ClonerResult, StepContext};

/// The ends of stdin, stdout and stderr, in that order.
pub struct StdioPipes {
    pub process: [OwnedFd; 3],
    pub broker: [OwnedFd; 3],
}

impl StdioPipes {
    /// The pipes belong to the process's user, so that it can reopen them as `/dev/stdout` and the like.
    pub fn new(user: &PodUser) -> ClonerResult<Self> {
        let pipe = || {
            let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).step("make a pipe")?;
            rustix::fs::fchown(&read, Some(user.uid), Some(user.gid)).step("hand a pipe to the pod's user")?;
            Ok((read, write))
        };
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        Ok(Self { process: [stdin.0, stdout.1, stderr.1], broker: [stdin.1, stdout.0, stderr.0] })
    }

    /// The names by which CRIU knows the pipes.
    pub fn names(&self) -> ClonerResult<Vec<String>> {
        let name = |pipe| Ok(format!("pipe:[{}]", rustix::fs::fstat(pipe).step("inspect a pipe")?.st_ino));
        self.process.iter().map(name).collect()
    }
}
