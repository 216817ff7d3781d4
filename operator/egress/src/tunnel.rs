//! Connections whose bytes pass both ways: plain TCP and WebSockets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::TryStreamExt;
use germline_flow::{Origin, Treatment};
use germline_protocol::call::DenialReason;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sha2::Digest;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::proxy::{Connection, Failure};
use crate::scrub::Scrubber;
use crate::upstream::{self, Target};
use crate::{Network, Shared, World};

const CHUNK: usize = 32 << 10;
/// In a WebSocket frame's first byte: the last frame of a message, and a control frame.
const FIN: u8 = 0x80;
const CONTROL: u8 = 0x08;
const MAX_CONTROL_BYTES: usize = 125;

/// Carries a connection to the copy's own sink. One to another sink is closed.
pub(crate) async fn tcp(network: &Network, shared: &Shared, origin: Origin, mut inner: TcpStream) -> io::Result<()> {
    let own = shared.config.view.route(&origin, "", "/").ok().filter(|found| found.treatment == Treatment::Send);
    let (Some(found), World::Real(real), false) = (own, &shared.config.world, shared.sealed.load(Ordering::SeqCst))
    else {
        return Ok(());
    };
    let (host, terms) = (origin.to_string(), found.endpoint.terms.clone());
    let target = Target { origin, terms, named: true, public_cas: false, h2: false };
    let outer = match upstream::open(real, &target).await {
        Ok(outer) => outer,
        Err(failure) => {
            if let Failure::Refused(reason, _) = failure {
                shared.deny(reason, &host, None);
            }
            return Ok(());
        }
    };
    let ((from_copy, mut to_copy), (from_sink, to_sink)) = (inner.split(), tokio::io::split(outer));
    let waits = AtomicBool::new(false);
    let back = async {
        let ended = tokio::io::copy(&mut answering(network, from_sink, &waits), &mut to_copy).await;
        hung_up(network, &waits).await;
        ended.and(to_copy.shutdown().await)
    };
    tokio::try_join!(outward(network, from_copy, to_sink, &waits), back).map(drop)
}

pub(crate) async fn websocket(
    connection: Arc<Connection>,
    inner: OnUpgrade,
    outer: OnUpgrade,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let (inner, outer) = tokio::try_join!(inner, outer).map_err(io::Error::other)?;
    let (from_copy, mut to_copy) = tokio::io::split(TokioIo::new(inner));
    let ((from_sink, to_sink), waits) = (tokio::io::split(TokioIo::new(outer)), AtomicBool::new(false));
    let mut from_sink = answering(&connection.network, from_sink, &waits);
    let back = async {
        let ended = match scrubber {
            Some(scrubber) => reframe(from_sink, &mut to_copy, scrubber).await,
            None => tokio::io::copy(&mut from_sink, &mut to_copy).await.map(drop),
        };
        hung_up(&connection.network, &waits).await;
        to_copy.shutdown().await.and(ended)
    };
    tokio::try_join!(outward(&connection.network, from_copy, to_sink, &waits), back).map(drop)
}

/// What the sink writes, as far as the copy's call may receive it. `waits` says that the copy has written since the sink
/// last did, and has not closed.
fn answering(network: &Network, sink: impl AsyncRead + Unpin, waits: &AtomicBool) -> impl AsyncRead + Unpin {
    StreamReader::new(Box::pin(ReaderStream::with_capacity(sink, CHUNK).and_then(move |chunk| async move {
        waits.store(false, Ordering::Relaxed);
        network.current().await.receive(chunk.len(), "").map(|()| chunk)
    })))
}

async fn hung_up(network: &Network, waits: &AtomicBool) {
    if waits.load(Ordering::Relaxed) {
        network.current().await.note(|record| record.lost_a_reply = true);
    }
}

/// Passes on what the copy writes. It counts for whichever call the copy has by then, as one that the sink may act on.
async fn outward(
    network: &Network,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    waits: &AtomicBool,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    while let length @ 1.. = from.read(&mut chunk).await? {
        let shared = network.current().await;
        if !shared.has_room(length as u64) {
            shared.deny(DenialReason::Size, "", None);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let is_open = shared.note(|record| {
            (record.requests, record.replies) = (record.requests + 1, record.replies + 1);
            record.bytes += length as u64;
            record.streamed.get_or_insert_default().update(&chunk[..length]);
        });
        if !is_open {
            break;
        }
        waits.store(true, Ordering::Relaxed);
        to.write_all(&chunk[..length]).await?;
        to.flush().await?;
    }
    waits.store(false, Ordering::Relaxed);
    to.shutdown().await
}

/// Scrubs a sink's messages as they stream. That changes their length, so each piece becomes a frame of its own.
pub(crate) async fn reframe(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
) -> io::Result<()> {
    let (mut chunk, mut control) = (vec![0; CHUNK], scrubber.clone());
    loop {
        let (first, second) = (from.read_u8().await?, from.read_u8().await?);
        let mut left = match second {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            0..126 => second.into(),
            // A server's frames are not masked.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        // The reserved bits would mean compression, which was not offered.
        if first & 0x70 != 0 || (first & CONTROL != 0 && left > MAX_CONTROL_BYTES as u64) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut opcode = first & !FIN;
        loop {
            let piece = &mut chunk[..left.min(CHUNK as u64) as usize];
            left -= from.read_exact(piece).await? as u64;
            let last = left == 0 && first & FIN != 0;
            let payload = match first & CONTROL {
                0 => scrubber.push(piece, last),
                _ => control.push(piece, true).into_iter().take(MAX_CONTROL_BYTES).collect(),
            };
            let length = match payload.len() {
                short @ ..126 => vec![short as u8],
                medium @ ..0x10000 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
                long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
            };
            to.write_all(
                &[&[std::mem::take(&mut opcode) | if last { FIN } else { 0 }][..], &length, &payload].concat(),
            )
            .await?;
            to.flush().await?;
            if left == 0 {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_that_is_split_between_frames_and_around_a_ping_is_scrubbed() {
        let (frames, mut output) = (b"\x01\x04a s3\x89\x04s3cr\x80\x03cr!", Vec::new());
        let scrubber = Scrubber::from_pairs(vec![(b"s3cr".into(), b"<a>".into())]);
        assert_eq!(reframe(&frames[..], &mut output, scrubber).await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        assert_eq!(output, b"\x01\x01a\x89\x03<a>\x80\x05 <a>!");
    }
}
