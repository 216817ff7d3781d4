//! Puts the placeholder back wherever a reply echoes the secret.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use futures::{StreamExt, TryStreamExt};
use germline_flow::Delivery;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use url::form_urlencoded;

use crate::proxy::Lost;
use crate::token::Chunks;
use crate::{Real, Shared};

/// How much compressed input is inflated at a time, which bounds the output to about 4 MB.
const INFLATE_STEP: usize = 4096;

/// A streaming search and replace.
#[derive(Clone)]
pub(crate) struct Scrubber {
    /// Each secret with its placeholder, longest first.
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    held: Vec<u8>,
    /// For tokens. A copy can choose one at a sink that echoes, so they must not be able to split a secret's match.
    then: Option<Box<Self>>,
}

impl Scrubber {
    /// Gives nothing if the copy has no secret to be kept from.
    pub fn new(shared: &Shared, real: &Real) -> Option<Self> {
        let credentials = shared.config.view.sink().into_iter().flat_map(|sink| &sink.credentials);
        let own = credentials.filter(|credential| credential.delivery != Delivery::Plain).filter_map(|credential| {
            let secret = real.materials.secrets.get(credential.secret.as_ref()?)?;
            Some((secret.expose().to_vec(), credential.placeholder.clone()))
        });
        let spellings = |(secret, placeholder): (Vec<u8>, String)| {
            let encoded = form_urlencoded::byte_serialize(&secret).collect::<String>().into_bytes();
            let other = Some(encoded).filter(|encoded| *encoded != secret);
            other.into_iter().chain([secret]).map(move |spelling| (spelling, placeholder.clone().into_bytes()))
        };
        let some = |pairs: Vec<_>| (!pairs.is_empty()).then(|| Self::from_pairs(pairs));
        let first = some(own.chain(shared.vault.basic_values()).flat_map(spellings).collect())?;
        Some(Self {
            then: some(shared.vault.tokens().into_iter().flat_map(spellings).collect()).map(Box::new),
            ..first
        })
    }

    pub fn from_pairs(mut pairs: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        pairs.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        Self { pairs, held: Vec::new(), then: None }
    }

    pub fn headers(&mut self, headers: &mut HeaderMap) {
        // Names arrive in lower case.
        let echoes = |name: &[u8]| {
            self.pairs
                .iter()
                .chain(self.then.iter().flat_map(|then| &then.pairs))
                .any(|(secret, _)| memmem::find(name, &secret.to_ascii_lowercase()).is_some())
        };
        for name in headers.keys().filter(|name| echoes(name.as_ref())).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        for value in headers.values_mut() {
            *value = HeaderValue::from_bytes(&self.push(value.as_bytes(), true)).expect("a placeholder is plain text");
        }
    }

    pub fn body(self, body: Chunks) -> Chunks {
        let chunks = futures::stream::try_unfold(Some((self, body)), |state| async move {
            let Some((mut scrubber, mut body)) = state else { return Ok(None) };
            Ok(Some(match body.try_next().await? {
                Some(chunk) => (scrubber.push(&chunk, false).into(), Some((scrubber, body))),
                None => (scrubber.push(&[], true).into(), None),
            }))
        });
        chunks.boxed()
    }

    /// Gives as much as can be released. A secret may be split between chunks, so the end of the input is held back.
    ///
    /// How much is held depends on the kind of characters there, and not on whether they begin the secret. Otherwise a
    /// copy could guess the secret byte by byte at a sink that echoes. Line ends release everything, so event streams
    /// are not delayed.
    pub fn push(&mut self, chunk: &[u8], last: bool) -> Vec<u8> {
        let mut input = std::mem::take(&mut self.held);
        input.extend_from_slice(chunk);
        let longest = if last { 0 } else { self.pairs.first().map_or(0, |(secret, _)| secret.len() - 1) };
        let undecided = input.iter().rev().take(longest).take_while(|c| c.is_ascii_graphic() || **c == b' ').count();
        let decided = input.len() - undecided;

        let find = |secret: &[u8], from: usize| memmem::find(&input[from..], secret).map(|at| from + at);
        let mut next: Vec<_> = self.pairs.iter().map(|(secret, _)| find(secret, 0)).collect();
        let (mut output, mut done) = (Vec::with_capacity(input.len()), 0);
        while let Some((at, which)) = next.iter().zip(0..).filter_map(|(at, which)| Some(((*at)?, which))).min()
            && at < decided
        {
            let (secret, placeholder): &(_, _) = &self.pairs[which];
            output.extend_from_slice(&input[done..at]);
            output.extend_from_slice(placeholder);
            done = at + secret.len();
            for (at, (secret, _)) in next.iter_mut().zip(&self.pairs).filter(|(at, _)| at.is_some_and(|at| at < done)) {
                *at = find(secret, done);
            }
        }
        let released = decided.max(done);
        output.extend_from_slice(&input[done..released]);
        self.held = input[released..].into();
        match &mut self.then {
            Some(then) => then.push(&output, last),
            None => output,
        }
    }
}

/// Undoes a body's compression, and drops the headers that this and scrubbing make wrong.
pub(crate) fn decode(headers: &mut HeaderMap, body: Chunks) -> Result<Chunks, Lost> {
    let codings = headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes().to_ascii_lowercase());
    let decoder = match codings.collect::<Vec<_>>().join(&b',').as_slice() {
        b"" | b"identity" => Decoder::Plain,
        b"gzip" | b"x-gzip" => Decoder::Gzip(MultiGzDecoder::new(Vec::new())),
        b"deflate" => Decoder::Zlib(ZlibDecoder::new(Vec::new())),
        _ => return Err(Lost::Encoding),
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

enum Decoder {
    Plain,
    Gzip(MultiGzDecoder<Vec<u8>>),
    Zlib(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber() -> Scrubber {
        Scrubber::from_pairs(vec![(b"s3cr".into(), b"<a>".into()), (b"s3cr3t-two".into(), b"<b>".into())])
    }

    #[test]
    fn secrets_are_found_however_the_reply_is_cut() {
        let reply = b"s3s3cr x=s3cr3t-two\ns3cr3t-tw s3cr";
        for size in 1..=reply.len() {
            let mut scrubber = scrubber();
            let mut output: Vec<u8> = reply.chunks(size).flat_map(|chunk| scrubber.push(chunk, false)).collect();
            output.extend(scrubber.push(b"", true));
            assert_eq!(String::from_utf8(output).unwrap(), "s3<a> x=<b>\n<a>3t-tw <a>", "chunks of {size}");
        }
    }

    #[test]
    fn a_token_that_the_copy_chose_does_not_split_a_secret() {
        let then = Some(Box::new(Scrubber::from_pairs(vec![(b"Bearer s".into(), b"<t>".into())])));
        assert_eq!(Scrubber { then, ..scrubber() }.push(b"Bearer s3cr, Bearer so", true), b"Bearer <a>, <t>o");
    }

    #[test]
    fn a_right_guess_is_held_back_no_differently_from_a_wrong_one() {
        let released = |guess: &[u8]| scrubber().push(guess, false).len();
        assert_eq!(released(b"my guess is s3c"), released(b"my guess is xyz"));
        assert_eq!(released(b"data: an event\n\n"), 16);
    }

    #[tokio::test]
    async fn a_compressed_reply_is_searched_and_an_unknown_coding_is_refused() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(b"token s3cr").unwrap();
        let body = || futures::stream::iter([Ok(Bytes::new())]).boxed();
        let mut headers = HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static("GZIP"))]);
        let chunks: Vec<_> = gzip.finish().unwrap().chunks(3).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
        let output: Vec<Bytes> = scrubber()
            .body(decode(&mut headers, futures::stream::iter(chunks).boxed()).unwrap())
            .try_collect()
            .await
            .unwrap();
        assert_eq!(output.concat(), b"token <a>");
        assert!(headers.is_empty());

        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("br"));
        assert_eq!(decode(&mut headers, body()).err(), Some(Lost::Encoding));
    }
}
