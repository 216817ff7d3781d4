//! Changes the content of a value and keeps its shape, to see where that content ends up.

use serde_json::{Number, Value};

/// Smaller numbers tend to be counts, pages and options, and not data.
const MIN_NUMBER: u128 = 10_000;

/// A value with the same structure, keys and lengths. Variant 0 is the value itself, and variants 1 to 8 differ from it
/// and from each other, unless it has nothing to change.
///
/// In strings, each letter and digit becomes another one of its class. Whole numbers from 10,000 up keep their sign and
/// their number of digits. Booleans, `null`, punctuation and other numbers stay.
pub fn vary(value: &Value, variant: u32) -> Value {
    match value {
        Value::String(text) => text.chars().map(|c| shift(c, variant)).collect::<String>().into(),
        Value::Number(number) => vary_number(number, variant).unwrap_or_else(|| number.clone()).into(),
        Value::Array(items) => items.iter().map(|item| vary(item, variant)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), vary(field, variant))).collect(),
        Value::Null | Value::Bool(_) => value.clone(),
    }
}

fn shift(c: char, variant: u32) -> char {
    let within = |first: char, last: char| {
        let (first, size) = (u32::from(first), u32::from(last) - u32::from(first) + 1);
        char::from_u32(first + (u32::from(c) - first + variant % size) % size).unwrap_or(c)
    };
    match c {
        'a'..='z' => within('a', 'z'),
        'A'..='Z' => within('A', 'Z'),
        '0'..='9' => within('0', '9'),
        _ if c.is_alphanumeric() => {
            // Within an aligned block of 64 code points, the length in UTF-8 and in UTF-16 is the same.
            let block = (1..64).filter_map(|step| char::from_u32(u32::from(c) & !63 | (u32::from(c) + step) & 63));
            let class = |c: char| (c.is_alphabetic(), c.is_numeric(), c.is_uppercase());
            let alike = [c].into_iter().chain(block.filter(|other| class(*other) == class(c)));
            alike.cycle().nth(variant as usize % 64).unwrap_or(c)
        }
        _ => c,
    }
}

fn vary_number(number: &Number, variant: u32) -> Option<Number> {
    let whole = number.as_i128().filter(|whole| whole.unsigned_abs() >= MIN_NUMBER)?;
    // The first digit stays, so that the number keeps its magnitude.
    let text = whole.to_string();
    let (start, rest) = text.split_at(1 + usize::from(whole < 0));
    start.chars().chain(rest.chars().map(|c| shift(c, variant))).collect::<String>().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;

    #[test]
    fn content_changes_and_shape_stays() {
        let value = json!({"to": ["Az-9@x.org"], "id": -19_990, "page": 9999, "rate": 0.5, "dry": true, "no": null});
        let varied = json!({"to": ["Ba-0@y.psh"], "id": -10_001, "page": 9999, "rate": 0.5, "dry": true, "no": null});
        assert_eq!([vary(&value, 0), vary(&value, 1)], [value, varied]);
    }

    #[test]
    fn variants_differ_and_are_equally_long_in_any_script() {
        for value in [json!("a"), json!("7"), json!("Привет"), json!("機密"), json!("é"), json!(10_000)] {
            let texts: BTreeSet<_> = (0..=8).map(|variant| vary(&value, variant).to_string()).collect();
            assert_eq!(texts.len(), 9, "{value}");
            assert!(texts.iter().all(|text| text.len() == value.to_string().len()), "{value}");
        }
    }
}
