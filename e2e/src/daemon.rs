//! A program that serves a test on a documentation address of the cluster's own network.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::{MockSink, cluster, eventually, unique};

/// It is ended on drop.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Gives a host name the address 203.0.113.NUMBER. Stand-ins take the numbers from 1 up.
    pub async fn address(host: &str, number: u8, port: u16) -> Result<SocketAddr> {
        let address = SocketAddr::from((Ipv4Addr::new(203, 0, 113, number), port));
        MockSink::name(host, address.ip()).await.map(|()| address)
    }

    /// Waits until the program listens at the address.
    pub async fn start(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let log = cluster::home(&unique("cluster/log/daemon-"))?;
        let file = std::fs::File::create(&log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        let mut daemon = Self { child, log };
        tokio::select! {
            listening = eventually(async || Ok(TcpStream::connect(address).await?)) => listening.map(drop),
            ended = daemon.child.wait() => Err(anyhow::anyhow!("it ended: {ended:?}")),
        }
        .with_context(|| daemon.log())?;
        Ok(daemon)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Daemon {
    /// SIGTERM, so that it ends its own children.
    fn drop(&mut self) {
        self.child.id().map(|pid| std::process::Command::new("kill").arg(pid.to_string()).status());
    }
}
