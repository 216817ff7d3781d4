//! Everything that the broker needs from a cloner, as traits.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures::future::BoxFuture;
use germline_protocol::cloner::{Activity, Attach, ClonerReply, ClonerRequest, ImageConfig, PageSet};

/// The broker's ends of a process's stdin, stdout and stderr.
pub type StdioFds = [OwnedFd; 3];

pub trait ClonerClient: Send + Sync {
    /// Opens a lease on a pod. It waits for as long as the pod takes to start.
    fn attach(&self, request: Attach) -> BoxFuture<'_, io::Result<(Arc<dyn LeaseTransport>, ImageConfig)>>;

    /// Completes when the cloner has exited. Every copy dies with it.
    fn exited(&self) -> BoxFuture<'_, ()>;
}

/// Carries the requests of one lease.
pub trait LeaseTransport: Send + Sync {
    /// Sends a request and returns the reply with its descriptors. A failure in the cloner is an `Err`.
    ///
    /// Dropping the future may leave the request running, but later requests still get their own replies.
    fn request(&self, request: ClonerRequest) -> BoxFuture<'_, io::Result<(ClonerReply, Vec<OwnedFd>)>>;

    /// Forks the lease's process. The child is frozen, and has a lease of its own.
    fn fork(&self, prefault: Option<PageSet>) -> BoxFuture<'_, io::Result<(Arc<dyn LeaseTransport>, StdioFds)>>;

    /// The freezer of the lease's process, and of any process that the lease starts later.
    fn freezer(self: Arc<Self>) -> BoxFuture<'static, io::Result<Arc<dyn Freezer>>>;

    /// Ends the lease, which kills its process and removes its checkpoint.
    fn close(&self);
}

/// Freezes and observes the processes of one copy.
pub trait Freezer: Send + Sync {
    /// Freezes or thaws them. Once asked to freeze they run none of their own code, but may finish a system call.
    fn set(&self, is_frozen: bool);

    /// Whether the freeze is complete.
    fn is_frozen(&self) -> bool;

    /// How many of them the kernel has killed for lack of memory.
    fn oom_kills(&self) -> Option<u64>;

    fn activity(&self) -> BoxFuture<'_, Activity>;
}

pub fn unexpected_reply() -> io::Error {
    io::Error::other("the cloner sent an unexpected reply")
}

/// The descriptors of a reply that must have exactly `N`.
pub fn descriptors<const N: usize>((_, descriptors): (ClonerReply, Vec<OwnedFd>)) -> io::Result<[OwnedFd; N]> {
    descriptors.try_into().map_err(|_| unexpected_reply())
}
