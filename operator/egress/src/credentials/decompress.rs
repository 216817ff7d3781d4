//! Decompresses a reply, so that it can be searched for secrets.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use crate::body::ByteStream;
use crate::failure::LostReply;

/// How much compressed input is inflated at a time, which bounds the output to about 4 MB.
const INFLATE_STEP: usize = 4096;

/// Undoes a body's compression, and drops the headers that this and scrubbing make wrong.
pub(crate) fn decompress(headers: &mut HeaderMap, body: ByteStream) -> Result<ByteStream, LostReply> {
    let codings = headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes().to_ascii_lowercase());
    let decoder = match codings.collect::<Vec<_>>().join(&b',').as_slice() {
        b"" | b"identity" => Decompressor::Plain,
        b"gzip" | b"x-gzip" => Decompressor::Gzip(MultiGzDecoder::new(Vec::new())),
        b"deflate" => Decompressor::Zlib(ZlibDecoder::new(Vec::new())),
        _ => return Err(LostReply::Encoding),
    };
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);

    let chunks = futures::stream::try_unfold(Some((decoder, body, Bytes::new())), |state| async move {
        let Some((mut decoder, mut body, mut input)) = state else { return Ok(None) };
        if input.is_empty() {
            let Some(more) = body.try_next().await? else { return Ok(Some((decoder.finish()?.into(), None))) };
            input = more;
        }
        Ok(Some((decoder.step(&mut input)?, Some((decoder, body, input)))))
    });
    Ok(chunks.boxed())
}

enum Decompressor {
    Plain,
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Decompressor {
    /// Decodes some of `input`, and leaves the rest in it.
    fn step(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let mut feed = |decoder: &mut dyn Write| {
            decoder.write_all(&input.split_to(input.len().min(INFLATE_STEP)))?;
            decoder.flush()
        };
        match self {
            Self::Plain => Ok(std::mem::take(input)),
            Self::Gzip(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()).into()),
            Self::Zlib(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut()).into()),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Gzip(decoder) => decoder.finish(),
            Self::Zlib(decoder) => decoder.finish(),
        }
    }
}
