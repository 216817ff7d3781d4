//! Recognizes values that were the same in all runs, but will not be in real calls.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::study::Study;

/// A time that is this close to now is taken to come from the clock.
const RECENT_SECONDS: f64 = 40.0 * 86_400.0;
/// The endings of the names of fields that identify a record or a page.
const IDENTIFIERS: [&str; 9] = ["id", "key", "login", "name", "slug", "sha", "cursor", "token", "number"];
/// Shorter text is found inside other text by chance.
const MIN_EMBEDDED: usize = 8;

pub struct Volatile {
    from_replies: BTreeSet<String>,
    placeholders: Vec<String>,
    now: Timestamp,
}

pub fn scalar_text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into).or(value.as_number().map(ToString::to_string))
}

impl Volatile {
    pub fn of(study: &Study) -> Self {
        let mut pending = Vec::from_iter(study.replies.iter().map(|stub| ("", &stub.body)));
        let mut from_replies = BTreeSet::new();
        while let Some((name, value)) = pending.pop() {
            pending.extend(value.as_array().into_iter().flatten().map(|item| (name, item)));
            pending.extend(value.as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field)));
            // Other plain words and small numbers are more likely constants that the reply also has.
            let identifies = IDENTIFIERS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending));
            let is_data = |text: &String| identifies || (text.len() > 3 && text.contains(|c: char| c.is_ascii_digit()));
            from_replies.extend(scalar_text(value).filter(|text| !text.is_empty()).filter(is_data));
        }
        let placeholders = study.credentials.iter().map(|credential| credential.placeholder.clone()).collect();
        Self { from_replies, placeholders, now: Timestamp::now() }
    }

    /// Where the text comes from, if it is volatile.
    pub fn origin(&self, text: &str) -> Option<&'static str> {
        let is_recent = |seconds: f64| (seconds - self.now.as_second() as f64).abs() < RECENT_SECONDS;
        let date = text.get(..10).and_then(|date| format!("{date}T00:00:00Z").parse::<Timestamp>().ok());
        let is_epoch =
            text.parse().is_ok_and(|number: f64| [1.0, 1e3, 1e6, 1e9].iter().any(|unit| is_recent(number / unit)));
        match () {
            () if self.placeholders.iter().any(|placeholder| text.contains(placeholder)) => {
                Some("holds a credential's placeholder, which Germline does not replace there")
            }
            () if self
                .from_replies
                .iter()
                .any(|own| own == text || (own.len() >= MIN_EMBEDDED && text.contains(own))) =>
            {
                Some("comes from an earlier reply")
            }
            () if is_epoch || date.is_some_and(|date| is_recent(date.as_second() as f64)) => {
                Some("comes from the clock")
            }
            () => None,
        }
    }
}
