//! A fork's monotonic clocks, which continue from the moment that the zygote was made. Otherwise every timer that has
//! expired since would fire at once in every copy.

use std::fs;
use std::io;
use std::time::Instant;

use rustix::process::Pid;

use crate::linux::parse;

const NANOSECONDS: i64 = 1_000_000_000;

pub struct Clocks {
    stopped: Instant,
    /// Each clock's name, and how far it was from the node's. A restored process has a time namespace too.
    offsets: Vec<(String, i64)>,
}

impl Clocks {
    pub fn stop(process: Pid) -> io::Result<Self> {
        let offsets = parse::clock_offsets(&fs::read_to_string(format!("/proc/{process}/timens_offsets"))?);
        Ok(Self { stopped: Instant::now(), offsets })
    }

    /// Sets the time namespace that the fork has made and not yet entered.
    pub fn resume(&self, fork: Pid) -> io::Result<()> {
        let line = |(clock, offset): &(String, i64)| {
            let offset = offset - self.stopped.elapsed().as_nanos() as i64;
            format!("{clock} {} {}\n", offset.div_euclid(NANOSECONDS), offset.rem_euclid(NANOSECONDS))
        };
        fs::write(format!("/proc/{fork}/timens_offsets"), self.offsets.iter().map(line).collect::<String>())
    }
}
