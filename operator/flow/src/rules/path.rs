//! What a request's path may be. Paths are compared segment by segment, after decoding.

use percent_encoding::{percent_decode, percent_decode_str, utf8_percent_encode};

use super::form::RESERVED;
use super::mismatch::Mismatch;
use super::template::{Piece, Scope, Template, ValueFilter};
use crate::tool::Arguments;

/// How often a path may have been percent-encoded. A sink's proxies may each decode it once.
const MAX_ENCODINGS: usize = 4;
/// Some APIs tell these from their encoded forms, as in `items:batchGet`, so they keep the server's spelling.
const DELIMITERS: [char; 12] = ['/', ':', '@', ',', '=', '+', '!', '$', '\'', '(', ')', '*'];

#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    /// `*`
    One,
    /// `**`, which can only be last.
    Rest,
    Text(Template),
}

/// Whether a decoded segment fits one segment of a rule's path.
pub fn segment_matches(pattern: &str, segment: &str, arguments: &Arguments) -> bool {
    PathPattern::parse(&format!("/{pattern}")).is_ok_and(|path| path.matches(&[segment.into()], arguments))
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some(text) = text.strip_prefix('/').filter(|text| !text.contains(['?', '#'])) else {
            return Err("must start with / and have no ? or #; list the parameters under query".into());
        };
        if may_climb(text) || text.split('/').any(|segment| segment == ".") {
            return Err("must not have a . or .. segment".into());
        }
        let segment = |text: &str| match text {
            "*" => Ok(Segment::One),
            "**" => Ok(Segment::Rest),
            _ if text.contains('*') => Err("can have * only as a whole segment; write %2A for the character".into()),
            _ => {
                let mut template = Template::parse(text)?;
                for piece in &mut template.0 {
                    if let Piece::Text(plain) = piece {
                        if plain.contains(['{', '}']) {
                            return Err("has a brace that is not part of a {NAME}; write %7B or %7D".to_owned());
                        }
                        *plain = percent_decode_str(plain).decode_utf8_lossy().into();
                    }
                }
                Ok(Segment::Text(template))
            }
        };
        let segments: Vec<_> = text.split('/').map(segment).collect::<Result<_, _>>()?;
        match segments.iter().rev().skip(1).any(|segment| *segment == Segment::Rest) {
            true => Err("can have ** only at its end".into()),
            false => Ok(Self(segments)),
        }
    }

    pub fn references(&self) -> impl Iterator<Item = &str> {
        let templates =
            self.0.iter().filter_map(|segment| if let Segment::Text(text) = segment { Some(text) } else { None });
        templates.flat_map(Template::references).map(|reference| &*reference.name)
    }

    /// Whether some path that fits could start with these segments.
    pub fn can_start_with(&self, prefix: &[String]) -> bool {
        for (index, expected) in prefix.iter().enumerate() {
            match self.0.get(index) {
                Some(Segment::Rest) => return true,
                Some(Segment::One) => {}
                Some(Segment::Text(text)) if spans(text) => return true,
                Some(Segment::Text(text))
                    if text.fill(Scope::of(&Arguments::new())).is_none_or(|literal| literal == *expected) => {}
                _ => return false,
            }
        }
        true
    }

    pub fn matches(&self, mut segments: &[String], arguments: &Arguments) -> bool {
        for pattern in &self.0 {
            let first = segments.first();
            let used = match pattern {
                Segment::Rest => return true,
                // A sink may decode an encoded slash, and so read a longer path.
                Segment::One => first.filter(|one| !one.is_empty() && !may_split(one)).map(|_| 1),
                Segment::Text(template) => template.fill(Scope::of(arguments)).and_then(|text| {
                    let count = text.split('/').count();
                    match segments.get(..count) {
                        // An empty argument would turn `/items/{id}` into the whole collection.
                        _ if text.is_empty() && !template.0.is_empty() && !spans(template) => None,
                        _ if first == Some(&text) => Some(1),
                        Some(run) if spans(template) && text.split('/').eq(run) => Some(count),
                        _ => None,
                    }
                }),
            };
            let Some(used) = used else { return false };
            segments = &segments[used..];
        }
        segments.is_empty()
    }
}

fn spans(template: &Template) -> bool {
    template.references().any(|reference| reference.filter == Some(ValueFilter::Path))
}

fn may_split(segment: &str) -> bool {
    let decoded = (0..MAX_ENCODINGS).fold(segment.as_bytes().to_vec(), |text, _| percent_decode(&text).collect());
    decoded.iter().any(|c| b"/\\".contains(c))
}

/// Returns a request's decoded segments, and its path in the spelling that is sent.
pub fn read(path: &str) -> Result<(Vec<String>, String), Mismatch> {
    let segments = path.split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8_lossy().into());
    let segments: Vec<String> = segments.collect();
    if !path.starts_with('/') || may_climb(path) || segments.iter().any(|segment| segment == ".") {
        return Err(Mismatch::new("path", "has a . or .. segment, or is not UTF-8"));
    }
    let mut encoded = String::new();
    for piece in path.split_inclusive(DELIMITERS) {
        let text = piece.strip_suffix(DELIMITERS).unwrap_or(piece);
        encoded.extend(utf8_percent_encode(&percent_decode_str(text).decode_utf8_lossy(), RESERVED));
        encoded.push_str(&piece[text.len()..]);
    }
    Ok((segments, encoded))
}

/// Whether some web server would find a `..` segment here: after decoding once or more, with `\` as a separator, or
/// with parameters, spaces or a NUL cut off.
pub fn may_climb(path: &str) -> bool {
    if percent_decode_str(path).decode_utf8().is_err() {
        return true;
    }
    let mut path = path.as_bytes().to_vec();
    for _ in 0..=MAX_ENCODINGS {
        let climbs = |segment: &[u8]| {
            let name = segment.split(|c| b";\0?#".contains(c)).next().unwrap_or_default();
            name.trim_ascii() == b".."
        };
        if path.split(|c| b"/\\".contains(c)).any(climbs) {
            return true;
        }
        let decoded: Vec<u8> = percent_decode(&path).collect();
        if decoded == path {
            // Lax decoders read overlong UTF-8 as dots and slashes.
            return path.windows(2).any(|pair| matches!(pair, [0xc0 | 0xc1, _] | [0xe0 | 0xf0 | 0xf8 | 0xfc, 0x80]));
        }
        path = decoded;
    }
    true
}
