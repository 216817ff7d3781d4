//! Relays bidirectional streams: plain TCP and WebSockets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::TryStreamExt;
use germline_flow::{Delivery, Origin, Treatment};
use germline_net::web::Stream;
use germline_protocol::call::DenialReason;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sha2::Digest;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_util::io::{ReaderStream, StreamReader};

use super::postgres::PostgresConnection;
use super::process::ProcessNetwork;
use crate::call::config::EgressMode;
use crate::call::state::CallNetwork;
use crate::credentials::scrub::Scrubber;
use crate::failure::RequestFailure;
use crate::upstream::connect::{self, UpstreamTarget};

const CHUNK: usize = 32 << 10;
/// In a WebSocket frame's first byte: the last frame of a message, and a control frame.
const FIN: u8 = 0x80;
const CONTROL: u8 = 0x08;
const MAX_CONTROL_BYTES: usize = 125;
/// After the sink closes, the copy has this long to close too. Otherwise its last write has lost its reply.
const GOODBYE: Duration = Duration::from_millis(250);

/// Relays a TCP connection to the copy's own sink. A connection to any other sink is closed.
pub(crate) async fn tcp(
    network: &ProcessNetwork,
    call: &CallNetwork,
    origin: Origin,
    copy: TcpStream,
) -> io::Result<()> {
    let own = call.config.view.route(&origin, "", "/").ok().filter(|found| found.treatment == Treatment::Send);
    let (Some(found), EgressMode::Live(live), false) = (own, &call.config.mode, call.sealed.load(Ordering::SeqCst))
    else {
        return Ok(());
    };
    let (host, options) = (origin.to_string(), found.endpoint.options.clone());
    let target = UpstreamTarget { origin, options, named: true, public_cas: false, h2: false };
    let (_open, logins) =
        (network.streams.clone(), found.credentials.iter().filter(|own| own.is_for(&target.origin.host)));
    let credentials = Vec::from_iter(logins.filter(|own| matches!(own.delivery, Delivery::Postgres { .. })));
    let ends = if credentials.is_empty() {
        match connect::open(live, &target).await {
            Ok(sink) => Some([Box::new(copy) as Box<dyn Stream>, sink]),
            Err(RequestFailure::Refused(reason, _)) => {
                call.deny(reason, &host, None);
                None
            }
            Err(_) => None,
        }
    } else {
        PostgresConnection { call, live, target: &target, credentials }.start(network, copy).await?
    };
    let Some([(from_copy, mut to_copy), (from_sink, to_sink)]) = ends.map(|ends| ends.map(tokio::io::split)) else {
        return Ok(());
    };
    let awaits_reply = watch::Sender::new(false);
    let back = async {
        let ended = tokio::io::copy(&mut read_from_sink(network, from_sink, &awaits_reply), &mut to_copy).await;
        record_sink_closed(network, &awaits_reply).await;
        ended.and(to_copy.shutdown().await)
    };
    tokio::try_join!(copy_to_sink(network, from_copy, to_sink, &awaits_reply), back).map(drop)
}

/// Relays a WebSocket. `_connection` is kept alive so that the WebSocket counts against the copy's connection limit.
pub(crate) async fn websocket(
    network: Arc<ProcessNetwork>,
    _connection: Arc<impl Send + Sync>,
    copy: OnUpgrade,
    sink: OnUpgrade,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let _open = network.streams.clone();
    let (copy, sink) = tokio::try_join!(copy, sink).map_err(io::Error::other)?;
    let (from_copy, mut to_copy) = tokio::io::split(TokioIo::new(copy));
    let ((from_sink, to_sink), awaits_reply) = (tokio::io::split(TokioIo::new(sink)), watch::Sender::new(false));
    let mut from_sink = read_from_sink(&network, from_sink, &awaits_reply);
    let back = async {
        let ended = match scrubber {
            Some(scrubber) => scrub_frames(from_sink, &mut to_copy, scrubber).await,
            None => tokio::io::copy(&mut from_sink, &mut to_copy).await.map(drop),
        };
        record_sink_closed(&network, &awaits_reply).await;
        to_copy.shutdown().await.and(ended)
    };
    tokio::try_join!(copy_to_sink(&network, from_copy, to_sink, &awaits_reply), back).map(drop)
}

/// Reads from the sink, up to the call's receive limit. `awaits_reply` is true while the copy has written last and has
/// not closed its side.
fn read_from_sink(
    network: &ProcessNetwork,
    sink: impl AsyncRead + Unpin,
    awaits_reply: &watch::Sender<bool>,
) -> impl AsyncRead + Unpin {
    StreamReader::new(Box::pin(ReaderStream::with_capacity(sink, CHUNK).and_then(move |chunk| async move {
        awaits_reply.send_replace(false);
        network.current().await.count_received(chunk.len(), "").map(|()| chunk)
    })))
}

/// Records a lost reply if the sink closed while the copy was waiting for one. A goodbye, such as PostgreSQL's Terminate, has
/// no reply. A copy that has sent one closes its own side without being told that the sink has. A copy that
/// gives up waiting at that very moment looks the same.
async fn record_sink_closed(network: &ProcessNetwork, awaits_reply: &watch::Sender<bool>) {
    if *awaits_reply.borrow() {
        let mut closed = SinkClosed { call: network.current().await, awaits_reply: awaits_reply.subscribe() };
        _ = tokio::time::timeout(GOODBYE, closed.awaits_reply.wait_for(|awaits| !awaits)).await;
    }
}

/// Decides when it is dropped, because an error in the other direction ends the wait early.
struct SinkClosed {
    call: Arc<CallNetwork>,
    awaits_reply: watch::Receiver<bool>,
}

impl Drop for SinkClosed {
    fn drop(&mut self) {
        if *self.awaits_reply.borrow() {
            self.call.update_record(|record| record.lost_a_reply = true);
        }
    }
}

/// Relays what the copy writes. Each chunk counts as a request of the copy's current call, because the sink may act on
/// it.
async fn copy_to_sink(
    network: &ProcessNetwork,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    awaits_reply: &watch::Sender<bool>,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    while let length @ 1.. = from.read(&mut chunk).await? {
        let call = network.current().await;
        if !call.may_send(length as u64) {
            call.deny(DenialReason::SentTooMuch, "", None);
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let is_open = call.update_record(|record| {
            (record.requests, record.replies) = (record.requests + 1, record.replies + 1);
            record.bytes += length as u64;
            record.stream_hash.get_or_insert_default().update(&chunk[..length]);
        });
        if !is_open {
            break;
        }
        awaits_reply.send_replace(true);
        to.write_all(&chunk[..length]).await?;
        to.flush().await?;
    }
    awaits_reply.send_replace(false);
    to.shutdown().await
}

/// Scrubs a sink's WebSocket messages as they stream. Scrubbing changes lengths, so each piece becomes its own frame.
pub(crate) async fn scrub_frames(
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
        assert_eq!(
            scrub_frames(&frames[..], &mut output, scrubber).await.unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
        assert_eq!(output, b"\x01\x01a\x89\x03<a>\x80\x05 <a>!");
    }
}
