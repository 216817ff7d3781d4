//! Stands in for `fork` on processors whose registers and instructions it does not know.

use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use crate::error::{Error, Result};
use crate::place::{self, Place};

pub fn serve(_: &Place, _: Pid, _: &[String], broker: &UnixStream) -> Result<()> {
    place::reply(broker, Err(Error::Unforkable(format!("runs on {}, and Fork needs x86-64", std::env::consts::ARCH))));
    Ok(())
}
