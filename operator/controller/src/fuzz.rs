//! This crate's parsers, for `fuzz/run`.

use crate::image::Reference;

/// An image's name, and a GermlinePolicy's pattern on the next line.
pub fn image(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (name, pattern) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(image) = Reference::parse(name) {
        image.matches(pattern);
        let exact = Reference::parse(&image.at(&format!("sha256:{}", "0".repeat(64))));
        assert!(exact.is_ok_and(|exact| exact.server() == image.server()));
    }
}
