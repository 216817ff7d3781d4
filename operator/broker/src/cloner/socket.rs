//! Talks to the real cloner over its Unix socket. Each lease is one connection.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use germline_protocol::cloner::{self, Activity, Attach, ClonerReply, ClonerRequest, ImageConfig, PageSet};
use rustix::net::{RecvFlags, Shutdown};
use tokio::io::{AsyncReadExt, Interest};
use tokio::sync::Mutex;

use super::client::{ClonerClient, Freezer, LeaseTransport, StdioFds, descriptors, unexpected_reply};

const FORK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct ClonerSocket {
    path: PathBuf,
    /// Nothing is sent on this connection. It closes when the cloner exits.
    liveness: Mutex<tokio::net::UnixStream>,
}

/// The socket blocks, but never for long: the cloner reads each request at once, and writes each reply in one piece.
struct SocketTransport {
    socket: tokio::net::UnixStream,
    /// Held from a request to its reply. True if a request was dropped in between, and its reply is still to come.
    is_reply_due: Mutex<bool>,
}

/// Writes to a copy's cgroup directly. A thaw is on every call's path, and asking the cloner would add a round trip.
struct CgroupFreezer {
    freeze: File,
    events: File,
    memory_events: File,
    transport: Arc<SocketTransport>,
}

impl ClonerSocket {
    pub async fn connect(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), liveness: tokio::net::UnixStream::connect(path).await?.into() })
    }
}

impl ClonerClient for ClonerSocket {
    fn attach(&self, request: Attach) -> BoxFuture<'_, io::Result<(Arc<dyn LeaseTransport>, ImageConfig)>> {
        Box::pin(async move {
            let socket = tokio::net::UnixStream::connect(&self.path).await?.into_std()?;
            germline_ipc::send(&socket, &ClonerRequest::Attach(request), &[])?;
            match SocketTransport::open(socket).await? {
                (transport, ClonerReply::Attached(image)) => Ok((transport, image)),
                _ => Err(unexpected_reply()),
            }
        })
    }

    fn exited(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.liveness.lock().await.read_u8().await })
    }
}

impl SocketTransport {
    /// Waits for a connection's first reply, which can take minutes.
    async fn open(socket: UnixStream) -> io::Result<(Arc<dyn LeaseTransport>, ClonerReply)> {
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        let transport = Self { socket, is_reply_due: false.into() };
        match transport.receive().await?.0 {
            ClonerReply::Failed(why) => Err(io::Error::other(why)),
            reply => Ok((Arc::new(transport), reply)),
        }
    }

    /// Cancel safe.
    async fn receive(&self) -> io::Result<(ClonerReply, Vec<OwnedFd>)> {
        let peek = || Ok(rustix::net::recv(&self.socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT)?);
        self.socket.async_io(Interest::READABLE, peek).await?;
        germline_ipc::receive(&self.socket)
    }
}

impl LeaseTransport for SocketTransport {
    fn request(&self, request: ClonerRequest) -> BoxFuture<'_, io::Result<(ClonerReply, Vec<OwnedFd>)>> {
        let exchange = async move {
            let mut is_reply_due = self.is_reply_due.lock().await;
            if std::mem::replace(&mut *is_reply_due, true) {
                self.receive().await?;
            }
            germline_ipc::send(&self.socket, &request, &[])?;
            self.receive().await.inspect(|_| *is_reply_due = false)
        };
        Box::pin(async move {
            match exchange.await {
                Ok((ClonerReply::Failed(why), _)) => Err(io::Error::other(why)),
                Ok(reply) => Ok(reply),
                Err(error) => Err(io::Error::other(format!("the cloner did not answer: {error}"))),
            }
        })
    }

    fn fork(&self, prefault: Option<PageSet>) -> BoxFuture<'_, io::Result<(Arc<dyn LeaseTransport>, StdioFds)>> {
        Box::pin(async move {
            let [connection, stdio @ ..] = descriptors::<4>(self.request(ClonerRequest::Fork { prefault }).await?)?;
            Ok((tokio::time::timeout(FORK_TIMEOUT, Self::open(connection.into())).await??.0, stdio))
        })
    }

    fn freezer(self: Arc<Self>) -> BoxFuture<'static, io::Result<Arc<dyn Freezer>>> {
        Box::pin(async move {
            let files = descriptors(self.request(ClonerRequest::Freezer).await?)?;
            let [freeze, events, memory_events] = files.map(File::from);
            Ok(Arc::new(CgroupFreezer { freeze, events, memory_events, transport: self }) as Arc<dyn Freezer>)
        })
    }

    fn close(&self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

/// Reads and writes of these files fail only after the cgroup has been removed, when its processes are dead.
impl Freezer for CgroupFreezer {
    fn set(&self, is_frozen: bool) {
        let _ = self.freeze.write_at(if is_frozen { b"1" } else { b"0" }, 0);
    }

    fn is_frozen(&self) -> bool {
        let mut events = [0; 64];
        self.events.read_at(&mut events, 0).map_or(true, |length| events[..length].ends_with(b"frozen 1\n"))
    }

    fn oom_kills(&self) -> Option<u64> {
        let mut events = [0; 256];
        let length = self.memory_events.read_at(&mut events, 0).ok()?;
        cloner::oom_kills(&events[..length])
    }

    fn activity(&self) -> BoxFuture<'_, Activity> {
        Box::pin(async {
            match self.transport.request(ClonerRequest::Activity).await {
                Ok((ClonerReply::Activity(activity), _)) => activity,
                _ => Activity::Ended,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::cloner::{ClonerFailure, Exit};
    use germline_protocol::fault::Reason;
    use tokio::task::spawn_blocking;

    use super::*;
    use crate::cloner::pod_fault;

    /// Opens a lease whose first reply is `first`, and returns it with the cloner's end of the connection.
    async fn open(first: ClonerReply) -> (io::Result<Arc<dyn LeaseTransport>>, UnixStream) {
        let (broker, cloner) = UnixStream::pair().unwrap();
        germline_ipc::send(&cloner, &first, &[]).unwrap();
        (SocketTransport::open(broker).await.map(|(transport, _)| transport), cloner)
    }

    #[tokio::test]
    async fn a_dropped_request_does_not_leave_its_reply_to_the_next() {
        let (transport, cloner) = open(ClonerReply::Descriptors).await;
        let transport = transport.unwrap();
        let mut dropped = transport.request(ClonerRequest::Activity);
        assert!(futures::poll!(&mut dropped).is_pending());
        drop(dropped);
        spawn_blocking(move || {
            for reply in [ClonerReply::Activity(Activity::Busy), ClonerReply::Stopped(Exit::Killed)] {
                germline_ipc::receive::<ClonerRequest>(&cloner).unwrap();
                germline_ipc::send(&cloner, &reply, &[]).unwrap();
            }
        });
        let (reply, _) = transport.request(ClonerRequest::Stop { grace_ms: 0 }).await.unwrap();
        assert!(matches!(reply, ClonerReply::Stopped(Exit::Killed)));
    }

    #[tokio::test]
    async fn closing_a_lease_closes_the_connection_while_others_still_hold_it() {
        let (transport, cloner) = open(ClonerReply::Descriptors).await;
        let transport = transport.unwrap();
        transport.close();
        let received = germline_ipc::receive::<ClonerRequest>(&cloner);
        assert_eq!(received.err().map(|error| error.kind()), Some(io::ErrorKind::UnexpectedEof));
        assert!(transport.request(ClonerRequest::Activity).await.is_err());
    }

    #[tokio::test]
    async fn a_pod_from_another_release_is_told_apart_from_an_unusable_one() {
        let other = ClonerFailure::Other("no container".into());
        for (failure, reason) in [(ClonerFailure::OtherRelease, Reason::NoBroker), (other, Reason::PodUnusable)] {
            let error = open(ClonerReply::Failed(failure)).await.0.err().unwrap();
            assert_eq!(pod_fault(error).reason, reason);
        }
    }
}
