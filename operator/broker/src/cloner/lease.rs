//! A lease on one pod from the cloner.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use germline_protocol::cloner::{
    self, Activity, Attach, Checkpoint, ClonerReply, ClonerRequest, DataMounts, Exit, ImageConfig, Launch,
};
use germline_protocol::copying::CopyMethod;

use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::Mutex;

use crate::scheduler::Freezer;

const FORK_TIMEOUT: Duration = Duration::from_secs(60);

/// Dropping it kills the process in the pod, and removes the lease's checkpoint.
pub struct PodLease(ClonerConnection);

/// A way to the cloner that does not keep the lease alive.
#[derive(Clone)]
pub struct ClonerConnection(Arc<Connection>);

struct Connection {
    socket: UnixStream,
    /// Held for a whole exchange by a thread that finishes it, so a dropped future cannot put replies out of step.
    turn: Arc<Mutex<()>>,
}

/// The cgroup of a lease's process. Freezing is on a call's path, so it does not go through the cloner.
struct Cgroup {
    freeze: File,
    events: File,
    memory_events: File,
    channel: ClonerConnection,
}

/// These files fail only once the cgroup is gone, and its processes with it.
impl Freezer for Cgroup {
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
            match self.channel.ask(ClonerRequest::Activity).await {
                Ok((ClonerReply::Activity(activity), _)) => activity,
                _ => Activity::Ended,
            }
        })
    }
}

impl Drop for PodLease {
    fn drop(&mut self) {
        let _ = self.0.0.socket.shutdown(Shutdown::Both);
    }
}

impl ClonerConnection {
    async fn ask(&self, request: ClonerRequest) -> io::Result<(ClonerReply, Vec<OwnedFd>)> {
        let (connection, turn) = (self.0.clone(), self.0.turn.clone().lock_owned().await);
        let exchange = move || {
            let _turn = turn;
            germline_ipc::send(&connection.socket, &request, &[])?;
            germline_ipc::receive(&connection.socket)
        };
        match tokio::task::spawn_blocking(exchange).await? {
            Ok((ClonerReply::Failed(why), _)) => Err(io::Error::other(why)),
            Ok(reply) => Ok(reply),
            Err(error) => Err(io::Error::other(format!("the cloner did not answer: {error}"))),
        }
    }

    /// A socket in the pod's network namespace, or `inside` that of its process.
    pub async fn tcp_socket(&self, ipv6: bool, inside: bool) -> io::Result<TcpSocket> {
        let [socket] = self.descriptors(ClonerRequest::Socket { ipv6, inside }).await?;
        Ok(TcpSocket::from_std_stream(socket.into()))
    }

    async fn descriptors<const N: usize>(&self, request: ClonerRequest) -> io::Result<[OwnedFd; N]> {
        self.ask(request).await?.1.try_into().map_err(|_| unexpected())
    }
}

impl germline_egress::SocketFactory for ClonerConnection {
    fn socket(&self, ipv6: bool) -> BoxFuture<'_, io::Result<TcpSocket>> {
        Box::pin(self.tcp_socket(ipv6, false))
    }
}

impl PodLease {
    /// Waits for as long as the pod takes to start.
    pub async fn attach(cloner: &Path, request: Attach) -> io::Result<(Self, ImageConfig)> {
        let socket = tokio::net::UnixStream::connect(cloner).await?.into_std()?;
        germline_ipc::send(&socket, &ClonerRequest::Attach(request), &[])?;
        match Self::first_reply(socket).await? {
            (lease, ClonerReply::Attached(image)) => Ok((lease, image)),
            _ => Err(unexpected()),
        }
    }

    /// The wait can be long, so it must not hold a thread.
    async fn first_reply(socket: UnixStream) -> io::Result<(Self, ClonerReply)> {
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixStream::from_std(socket)?;
        socket.readable().await?;
        let socket = socket.into_std()?;
        socket.set_nonblocking(false)?;
        match germline_ipc::receive(&socket)?.0 {
            ClonerReply::Failed(why) => Err(io::Error::other(why)),
            reply => Ok((Self(ClonerConnection(Arc::new(Connection { socket, turn: Arc::default() }))), reply)),
        }
    }

    pub fn channel(&self) -> ClonerConnection {
        self.0.clone()
    }

    pub async fn start(&self, launch: &Launch) -> io::Result<[OwnedFd; 3]> {
        self.0.descriptors(ClonerRequest::Start(launch.clone())).await
    }

    pub async fn checkpoint(&self, method: Option<CopyMethod>) -> io::Result<Checkpoint> {
        match self.0.ask(ClonerRequest::Checkpoint { method }).await?.0 {
            ClonerReply::Checkpointed(checkpoint) => Ok(checkpoint),
            _ => Err(unexpected()),
        }
    }

    pub async fn restore(&self, checkpoint: &Checkpoint) -> io::Result<[OwnedFd; 3]> {
        self.0.descriptors(ClonerRequest::Restore { checkpoint: checkpoint.id }).await
    }

    pub async fn freezer(&self) -> io::Result<Arc<dyn Freezer>> {
        let [freeze, events, memory_events] = self.0.descriptors(ClonerRequest::Freezer).await?.map(File::from);
        Ok(Arc::new(Cgroup { freeze, events, memory_events, channel: self.channel() }))
    }

    pub async fn terminate(&self) -> io::Result<()> {
        self.0.ask(ClonerRequest::Terminate).await.map(drop)
    }

    pub async fn make_stem(&self) -> io::Result<()> {
        self.0.ask(ClonerRequest::Stem).await.map(drop)
    }

    pub async fn fork(&self) -> io::Result<(Self, [OwnedFd; 3])> {
        let [connection, stdio @ ..] = self.0.descriptors::<4>(ClonerRequest::Fork).await?;
        Ok((tokio::time::timeout(FORK_TIMEOUT, Self::first_reply(connection.into())).await??.0, stdio))
    }

    pub async fn renew(&self) -> io::Result<()> {
        self.0.ask(ClonerRequest::Renew).await.map(drop)
    }

    pub async fn teach(&self) -> io::Result<()> {
        self.0.ask(ClonerRequest::Teach).await.map(drop)
    }

    pub async fn show(&self, data: DataMounts) -> io::Result<()> {
        self.0.ask(ClonerRequest::Show(data)).await.map(drop)
    }

    pub async fn listen_tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        TcpListener::from_std(self.listen(address, false).await?.into())
    }

    pub async fn listen_udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.listen(address, true).await?.into())
    }

    async fn listen(&self, address: SocketAddr, udp: bool) -> io::Result<OwnedFd> {
        let [socket] = self.0.descriptors(ClonerRequest::Listen { address, udp }).await?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(socket)
    }

    /// Reads a file of the pod's volume, which is in memory and at most as large as a Secret.
    pub async fn read(&self, path: String) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.0.ask(ClonerRequest::Open { path }).await?.1.pop() else { return Ok(None) };
        let mut content = Vec::new();
        File::from(file).read_to_end(&mut content)?;
        Ok(Some(content))
    }

    /// Gives the process `grace` to end, kills it, and says how it ended.
    pub async fn stop(&self, grace: Duration) -> io::Result<Exit> {
        match self.0.ask(ClonerRequest::Stop { grace_ms: grace.as_millis() as u32 }).await?.0 {
            ClonerReply::Stopped(exit) => Ok(exit),
            _ => Err(unexpected()),
        }
    }
}

fn unexpected() -> io::Error {
    io::Error::other("the cloner gave an unexpected reply")
}
