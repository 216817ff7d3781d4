//! Decodes text in the ways that a server or a sink might: it undoes JSON, URL and XML escapes, and UTF-16 or UTF-32.
//!
//! Searches for secrets and tokens run on every decoding, so that escaping hides nothing.

use std::borrow::Cow;
use std::ops::Range;

/// How many layers are undone: for instance UTF-16, JSON within JSON, and a URL in that.
const MAX_LAYERS: usize = 4;
/// The longest escape, in bytes.
pub(crate) const MAX_ESCAPE: usize = 10;

/// The text itself, and then the text with each further layer of escapes undone.
pub(crate) fn decodings(text: &[u8]) -> Vec<Cow<'_, [u8]>> {
    std::iter::successors(Some(Cow::Borrowed(text)), |text| unescape(text).map(Cow::Owned))
        .take(1 + MAX_LAYERS)
        .collect()
}

pub(crate) fn may_be_escaped(text: &[u8]) -> bool {
    text.contains(&0) || memchr::memchr3(b'\\', b'%', b'&', text).is_some()
}

/// Undoes one layer of escapes. Returns `None` if there is none.
pub(crate) fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    let (mut output, mut done) = (Vec::new(), 0);
    for (span, byte) in escapes(text) {
        output.extend_from_slice(&text[done..span.start]);
        output.extend(byte);
        done = span.end;
    }
    (done > 0).then(|| [&output, &text[done..]].concat())
}

/// Maps non-empty ranges of the [`unescape`]d text to ranges of `text`.
pub(crate) fn trace_back<'a>(text: &[u8], spans: impl Iterator<Item = &'a mut Range<usize>>) {
    // Each escape that leaves a byte is one step, and so is the byte after each that leaves none.
    let (mut steps, mut removed) = (Vec::new(), 0);
    for (span, byte) in escapes(text) {
        let at = span.start - removed;
        removed += span.len() - usize::from(byte.is_some());
        steps.push((at, if byte.is_some() { span } else { span.end..span.end + 1 }));
    }
    let source = |at: usize| match steps[..steps.partition_point(|(step, _)| *step <= at)].last() {
        Some((step, span)) if *step == at => span.clone(),
        Some((step, span)) => span.end + (at - step) - 1..span.end + (at - step),
        None => at..at + 1,
    };
    spans.for_each(|span| *span = source(span.start).start..source(span.end - 1).end);
}

/// Each escape of an ASCII character, with that character. The zero bytes of wide characters are a layer of their own.
fn escapes(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<u8>)> {
    let (has_zeros, mut next) = (text.contains(&0), 0);
    std::iter::from_fn(move || {
        if has_zeros {
            let start = next + memchr::memchr(0, &text[next..])?;
            next = start;
            while next < text.len() && text[next] == 0 {
                next += 1;
            }
            return Some((start..next, None));
        }
        loop {
            let start = next + memchr::memchr3(b'\\', b'%', b'&', &text[next..])?;
            next = start + 1;
            if let Some((length, byte)) = escape(&text[start..]).filter(|(_, byte)| (1..128).contains(byte)) {
                next = start + length;
                return Some((start..next, Some(byte)));
            }
        }
    })
}

/// The length and the meaning of the escape with which the text starts.
fn escape(text: &[u8]) -> Option<(usize, u8)> {
    let number = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let hex = |digits: Range<usize>| Some((digits.end, number(text.get(digits)?, 16)?));
    match text {
        [b'\\' | b'%', b'u', ..] => hex(2..6),
        [b'\\', b'x', ..] => hex(2..4),
        [b'\\', other, ..] => Some((2, *other)),
        [b'%', ..] => hex(1..3),
        _ => {
            let end = memchr::memchr(b';', &text[..text.len().min(MAX_ESCAPE)])?;
            let byte = match &text[..end] {
                [b'&', b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'&', b'#', digits @ ..] => number(digits, 10)?,
                b"&amp" => b'&',
                b"&lt" => b'<',
                b"&gt" => b'>',
                b"&quot" => b'"',
                b"&apos" => b'\'',
                _ => return None,
            };
            Some((end + 1, byte))
        }
    }
}

/// Whether any of the [`decodings`] has these two words, in any letter case, with at most one separator between them.
pub(crate) fn mentions(decodings: &[Cow<'_, [u8]>], first: &str, second: &str) -> bool {
    let starts =
        |text: &[u8], word: &str| text.get(..word.len()).is_some_and(|own| own.eq_ignore_ascii_case(word.as_bytes()));
    let initial = first.as_bytes()[0];
    decodings.iter().any(|text| {
        memchr::memchr2_iter(initial, initial.to_ascii_uppercase(), text).any(|at| {
            starts(&text[at..], first)
                && match &text[at + first.len()..] {
                    [sign, rest @ ..] if !sign.is_ascii_alphanumeric() => starts(rest, second),
                    rest => starts(rest, second),
                }
        })
    })
}

/// How many bytes a text uses for an ASCII character.
///
/// `germline_text::decode` cannot serve here. A hostile server may leave out the byte-order mark or use UTF-32, a reply
/// may be malformed, and every byte outside a replaced secret must stay as it is.
#[derive(Clone, Copy)]
pub(crate) struct CharWidth {
    /// 1, or 2 for UTF-16, or 4 for UTF-32.
    pub bytes: usize,
    /// Which of those bytes is not zero.
    offset: usize,
}

impl CharWidth {
    /// Detects the width from a byte-order mark, or else from the first characters.
    pub fn of(text: &[u8]) -> Self {
        let (bytes, offset) = match text {
            [0xff, 0xfe, 0, 0, ..] | [b'\t'..=b'~', 0, 0, 0, b'\t'..=b'~', 0, 0, 0, ..] => (4, 0),
            [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, b'\t'..=b'~', 0, 0, 0, b'\t'..=b'~', ..] => (4, 3),
            [0xff, 0xfe, ..] | [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => (2, 0),
            [0xfe, 0xff, ..] | [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => (2, 1),
            _ => (1, 0),
        };
        Self { bytes, offset }
    }

    /// One byte for each of the text's units. A wide unit that is not ASCII becomes 0xff.
    pub fn narrow(self, text: &[u8]) -> Cow<'_, [u8]> {
        let narrow = |unit: &[u8]| {
            let is_ascii = unit.iter().enumerate().all(|(at, byte)| at == self.offset || *byte == 0);
            if is_ascii { unit[self.offset] } else { 0xff }
        };
        if self.bytes == 1 { text.into() } else { text.chunks_exact(self.bytes).map(narrow).collect() }
    }

    pub fn widen(self, text: &[u8]) -> impl Iterator<Item = u8> {
        text.iter().flat_map(move |byte| (0..self.bytes).map(move |at| if at == self.offset { *byte } else { 0 }))
    }
}
