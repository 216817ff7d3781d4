//! Stands in for `fork` on processors whose registers and instructions it does not know.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use crate::error::{Error, Result};
use crate::place::{self, Place};
use crate::supervisor::Supervisor;

pub fn listener(_: Pid) -> Result<OwnedFd> {
    Err(Error::Unforkable(format!("runs on {}, and Restore needs x86-64", std::env::consts::ARCH)))
}

pub fn serve(_: &Place, _: Pid, _: &[String], _: Supervisor, broker: &UnixStream) -> Result<()> {
    place::reply(broker, Err(Error::Unforkable(format!("runs on {}, and Fork needs x86-64", std::env::consts::ARCH))));
    Ok(())
}
