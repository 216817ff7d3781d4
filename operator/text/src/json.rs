//! Reads and writes the JSON of callers and servers without changing it.
//!
//! serde_json keeps a number's digits by passing it through serde as a map with a reserved key. Its own `Value` therefore
//! mistakes a user's object with that key for a number. Parse with this module whatever a caller or a server wrote, and
//! do so from text: `serde_json::from_value` loses the sign of `-0`.

use std::cell::Cell;
use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

pub use crate::broken_json::{describe_mistake, repair};

const NUMBER_KEY: &str = "$serde_json::private::Number";

pub fn parse(text: impl AsRef<[u8]>) -> serde_json::Result<Value> {
    serde_json::from_slice(text.as_ref()).map(|parsed: Parsed| parsed.0)
}

pub fn parse_object(text: impl AsRef<[u8]>) -> serde_json::Result<Map<String, Value>> {
    let mut deserializer = serde_json::Deserializer::from_slice(text.as_ref());
    let object = object(&mut deserializer)?;
    deserializer.end().map(|()| object)
}

/// Refuses an object with a duplicate key, which parsers read differently, and a text with more than `max_values` values.
pub fn parse_strictly(text: &[u8], max_values: usize) -> serde_json::Result<Value> {
    let (mut deserializer, left) = (serde_json::Deserializer::from_slice(text), Cell::new(max_values));
    let parsed = Reader { strict: Some(&left), ..ANY }.deserialize(&mut deserializer)?;
    deserializer.end().map(|()| parsed.0)
}

/// The same bytes as `serde_json::to_vec`. This is several times faster if the value has long strings.
pub fn to_vec(value: &Value) -> Vec<u8> {
    let mut text = Vec::with_capacity(256);
    write(value, &mut text);
    text
}

pub fn to_string(value: &Value) -> String {
    String::from_utf8(to_vec(value)).expect("JSON is UTF-8")
}

pub fn write(value: &Value, text: &mut Vec<u8>) {
    match value {
        Value::String(string) => write_string(string, |piece| text.extend_from_slice(piece)),
        Value::Object(fields) => write_object(fields, text),
        Value::Array(items) => {
            text.push(b'[');
            for (index, item) in items.iter().enumerate() {
                text.extend((index > 0).then_some(b','));
                write(item, text);
            }
            text.push(b']');
        }
        other => serde_json::to_writer(text, other).expect("a vector takes all bytes"),
    }
}

pub fn write_object(fields: &Map<String, Value>, text: &mut Vec<u8>) {
    text.push(b'{');
    for (index, (name, value)) in fields.iter().enumerate() {
        text.extend((index > 0).then_some(b','));
        serde_json::to_writer(&mut *text, name).expect("a vector takes all bytes");
        text.push(b':');
        if let Value::String(string) = value {
            // Growing by doubling would copy it, and the rest of the message is usually short.
            text.reserve(string.len() + string.len() / 16);
        }
        write(value, text);
    }
    text.push(b'}');
}

/// Gives a string's JSON to `put`, in pieces that fit the CPU's cache.
pub fn write_string(mut string: &str, mut put: impl FnMut(&[u8])) {
    const PIECE: usize = 16 << 10;
    let mut quoted = Vec::new();
    put(b"\"");
    while !string.is_empty() {
        let piece;
        (piece, string) = string.split_at(string.floor_char_boundary(PIECE));
        quoted.clear();
        json_escape_simd::escape_into(piece, &mut quoted);
        put(&quoted[1..quoted.len() - 1]);
    }
    put(b"\"");
}

// These four are for `#[serde(deserialize_with)]`.

pub fn value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Parsed::deserialize(deserializer).map(|parsed| parsed.0)
}

pub fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<String, Value>, D::Error> {
    match deserializer.deserialize_map(Reader { expected: "an object", ..ANY })?.0 {
        Value::Object(fields) => Ok(fields),
        _ => Err(Error::custom("expected an object")),
    }
}

pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Value>, D::Error> {
    Ok(Vec::<Parsed>::deserialize(deserializer)?.into_iter().map(|parsed| parsed.0).collect())
}

pub fn result<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Result<Value, Value>, D::Error> {
    Ok(Result::<Parsed, Parsed>::deserialize(deserializer)?.map(|result| result.0).map_err(|error| error.0))
}

/// A number's exact value, laid out as RFC 8785 and JavaScript lay out a double. Two numbers have the same text just if
/// they are equal. One whose exponent has over 18 digits stays as it is.
pub fn canonical(number: &Number) -> String {
    let text = number.as_str();
    let (sign, magnitude) = text.strip_prefix('-').map_or(("", text), |magnitude| ("-", magnitude));
    let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let digits = all.trim_matches('0');
    let Ok(exponent) = exponent.parse::<i64>() else { return text.into() };
    // The value is 0.DIGITS times ten to this power.
    let point = i128::from(exponent) + all.trim_start_matches('0').len() as i128 - fraction.len() as i128;
    match point {
        _ if digits.is_empty() => "0".into(),
        1..=21 => match digits.split_at_checked(point as usize).filter(|(_, fraction)| !fraction.is_empty()) {
            Some((whole, fraction)) => format!("{sign}{whole}.{fraction}"),
            None => format!("{sign}{digits:0<width$}", width = point as usize),
        },
        -5..=0 => format!("{sign}0.{}{digits}", "0".repeat(-point as usize)),
        _ => {
            let (first, rest) = digits.split_at(1);
            format!("{sign}{first}{}{rest}e{:+}", if rest.is_empty() { "" } else { "." }, point - 1)
        }
    }
}

/// Spells each number as a 64-bit integer or a double is printed, wherever that leaves its value as it is.
pub fn normalize(value: &mut Value) {
    match value {
        Value::Number(number) if number.as_str() == "-0" || !(number.is_i64() || number.is_u64()) => {
            let double = number.as_f64().and_then(Number::from_f64);
            if let Some(double) = double.filter(|double| canonical(double) == canonical(number)) {
                *number = double;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => fields.values_mut().for_each(normalize),
        _ => {}
    }
}

/// A value, and whether it is a string that the deserializer gave away. serde_json does that with a number's digits, and
/// only lends the strings of a text.
struct Parsed(Value, bool);

#[derive(Clone, Copy)]
struct Reader<'a> {
    expected: &'static str,
    /// For [`parse_strictly`]: how many more values may be read.
    strict: Option<&'a Cell<usize>>,
}

const ANY: Reader<'static> = Reader { expected: "a JSON value", strict: None };

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Parsed;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Parsed, D::Error> {
        if let Some(left) = self.strict {
            left.set(left.get().checked_sub(1).ok_or_else(|| Error::custom("it has too many values"))?);
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ANY.deserialize(deserializer)
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Parsed, E> {
            Ok(Parsed(value.into(), false))
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Parsed;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.expected)
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));
    scalars!(visit_f64(f64), visit_str(&str));

    fn visit_string<E>(self, text: String) -> Result<Parsed, E> {
        Ok(Parsed(text.into(), true))
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed(Value::Null, false))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Parsed, A::Error> {
        let mut items = Vec::new();
        while let Some(Parsed(item, _)) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Parsed(items.into(), false))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Parsed, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if self.strict.is_some() && fields.contains_key(&key) {
                return Err(Error::custom(format!("the key {key:?} is repeated")));
            }
            let Parsed(value, is_owned) = access.next_value_seed(self)?;
            if is_owned
                && key == NUMBER_KEY
                && fields.is_empty()
                && let Some(number) = value.as_str().and_then(|digits| digits.parse().ok())
            {
                return Ok(Parsed(Value::Number(number), false));
            }
            fields.insert(key, value);
        }
        Ok(Parsed(fields.into(), false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_written_as_serde_json_writes_it() {
        let every: String = (0..0x300).chain([0x2028, 0xffff, 0x1f600]).filter_map(char::from_u32).collect();
        let numbers = parse("[-0, 1e400, 100000000000000000001, {}, [], null, true, \"\"]").unwrap();
        for shift in 0..40 {
            let value = serde_json::json!({every.clone(): ["x".repeat(shift) + &every.repeat(30), numbers]});
            assert_eq!(to_string(&value), value.to_string());
        }
    }

    const AWKWARD: &str = concat!(
        r#"{"numbers":[100000000000000000001,0.1234567890123456789012345,1.0,1.50,-0,-0.0,1e+400,1e-07,7],"#,
        r#""a":{"$serde_json::private::Number":"1"},"b":{"$serde_json::private::Number":1.5,"c":null},"#,
        r#""d":[{"$serde_json::private::RawValue":"[true]"}]}"#
    );

    #[test]
    fn numbers_and_reserved_keys_come_out_as_they_went_in() {
        let value = parse(AWKWARD).unwrap();
        assert_eq!(serde_json::json!(value).to_string(), AWKWARD);
        assert_eq!(parse_object(AWKWARD).unwrap(), *value.as_object().unwrap());
        assert!(parse(r#"{"$serde_json::private::Number":"\u0031"}"#).unwrap().is_object());
        assert!(parse_object("1.5").is_err() && parse_object("{} {}").is_err());

        let answer = result(&mut serde_json::Deserializer::from_str(&format!(r#"{{"Ok":{AWKWARD}}}"#))).unwrap();
        assert_eq!(answer.unwrap().to_string(), AWKWARD);
    }

    #[test]
    fn only_an_exponents_letter_and_plus_sign_are_respelled() {
        assert_eq!(parse("[1E5,1.50e05,2E-3]").unwrap().to_string(), "[1e+5,1.50e+05,2e-3]");
    }

    #[test]
    fn the_canonical_text_is_the_exact_value() {
        for (written, expected) in [
            ("-0.0", "0"),
            ("1.50", "1.5"),
            ("12E1", "120"),
            ("0.0000010", "0.000001"),
            ("-0.00000012", "-1.2e-7"),
            ("1e21", "1e+21"),
            ("100000000000000000001", "100000000000000000001"),
            ("1000000000000000000001", "1.000000000000000000001e+21"),
            ("10e399", "1e+400"),
            ("1e99999999999999999999", "1e+99999999999999999999"),
        ] {
            assert_eq!(canonical(&written.parse().unwrap()), expected);
        }
    }

    #[test]
    fn normalizing_changes_no_value() {
        let mut value = parse(r#"{"a":[1,1.50,1e-07,1e2,-0,100000000000000000001,1e400]}"#).unwrap();
        normalize(&mut value);
        assert_eq!(value.to_string(), r#"{"a":[1,1.5,1e-7,100.0,-0.0,100000000000000000001,1e+400]}"#);
    }
}
