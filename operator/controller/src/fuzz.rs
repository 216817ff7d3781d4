//! Entry points for fuzzing this crate's parsers with `fuzz/run`.

use crate::admission::image_reference::ImageReference;

/// The input is an image reference, and on the next line a GermlinePolicy's image pattern.
pub fn image(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (name, pattern) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(image) = ImageReference::parse(name) {
        image.matches(pattern);
        let exact = ImageReference::parse(&image.at(&format!("sha256:{}", "0".repeat(64))));
        assert!(exact.is_ok_and(|exact| exact.server() == image.server()));
    }
}
