//! Decides whether a value is safe to print. Any value that is not clearly public is treated as a secret.

use super::names::{SettingName, has};

const BOOLEANS: &str = "0 1 false no off on true yes";
/// Words that are public wherever no secret is named: subcommands, transports and the usual parts of an API's path.
const VOCABULARY: &str = "all alpha api apis auto beta debug error events graphql http https index info json latest \
                          localhost mcp messages none oauth oauth2 openapi rest rpc run serve server services sse start \
                          stdio stream streamable streamable-http warn warning wiki ws";
/// Words with digits that names and paths often have.
const WITH_DIGITS: &str = "auth0 base64 context7 log4j neo4j oauth2 python3 sha256 sqlite3 win32";

/// Domains under which a cloud gives each database or service a generated name, which is no secret.
const CLOUDS: &str = "aivencloud.com amazonaws.com azure.com azurecontainerapps.io azuredatabricks.net azurewebsites.net \
                      clickhouse.cloud cloudfront.net databricks.com elastic-cloud.com es.io googleapis.com mongodb.net \
                      neo4j.io neon.tech ondigitalocean.com qdrant.io redis-cloud.com redislabs.com render.com run.app \
                      snowflakecomputing.com supabase.co supabase.com windows.net";

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

pub fn consists_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit())
}

/// Whether it has a run of characters that no word, name or version has.
pub fn looks_random(text: &str) -> bool {
    let is_odd = |run: &str| {
        let (digits, capitals) = (run.matches(char::is_numeric).count(), run.matches(char::is_uppercase).count());
        let is_jumbled = capitals * 3 > run.len() && capitals + digits < run.len();
        run.len() >= 24 || (run.len() >= 12 && (digits > 0 || is_jumbled))
    };
    let is_key = |word: &str| word.len() >= 20 && word.matches(char::is_numeric).count() * 3 >= word.len();
    runs(text).any(is_odd) || text.split(['/', '@', '.', '=', ':']).any(is_key)
}

/// Whether it is made of words and short numbers, such as `us-east-1` or `gpt-4o`.
pub fn is_words(text: &str, punctuation: &str) -> bool {
    let is_word = |run: &str| {
        let is_letters = run.bytes().all(|c| c.is_ascii_alphabetic());
        is_letters
            || run.len() <= 3
            || (run.len() == 4 && is_digits(run))
            || has(WITH_DIGITS, &run.to_ascii_lowercase())
    };
    consists_of(text, punctuation) && !looks_random(text) && runs(text).all(is_word)
}

pub fn is_lower_words(text: &str, punctuation: &str) -> bool {
    is_words(text, punctuation) && !text.contains(char::is_uppercase)
}

/// The name of a variable, a flag, a header or a parameter.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && text.len() <= 64 && is_words(text, "-_.")
}

/// A part of the path of an API's URL.
pub fn is_api_segment(text: &str) -> bool {
    let is_version = |text: &str| text.len() <= 3 && text.split('.').all(is_digits);
    text.is_empty() || has(VOCABULARY, text) || is_version(text.strip_prefix('v').unwrap_or(text))
}

pub fn is_host(text: &str) -> bool {
    let is_address = text.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
    let is_in_cloud =
        CLOUDS.split_whitespace().any(|domain| text.strip_suffix(domain).is_some_and(|name| name.ends_with('.')));
    is_address || (!text.is_empty() && consists_of(text, "-_.") && (is_in_cloud || !looks_random(text)))
}

/// The ending of a path that leads to a file of keys, such as a service account's.
pub fn key_file_ending(text: &str) -> Option<&str> {
    let is_rooted =
        text.starts_with(['/', '~', '.', '$', '%']) || text.get(1..3).is_some_and(|root| has(r":\ :/", root));
    let ending = text.rsplit_once('.').map(|(_, ending)| ending).filter(|ending| has("json key p8 pem", ending));
    ending.filter(|_| is_rooted && text.contains(['/', '\\']))
}

fn is_path(text: &str) -> bool {
    let text = ["${workspaceFolder}", "${userHome}", "${HOME}", "$HOME"]
        .iter()
        .find_map(|root| text.strip_prefix(root))
        .map_or(text.into(), |rest| format!(".{rest}"))
        .replace('\\', "/");
    let on_drive = text.get(1..).and_then(|rest| rest.strip_prefix(':')).filter(|rest| rest.starts_with('/'));
    let text = on_drive.unwrap_or(&text);
    let endings = "cjs conf csv db jar js json mjs pem py sh sqlite toml ts txt yaml yml";
    let is_file = text.rsplit_once('.').is_some_and(|(_, ending)| has(endings, ending));
    let is_rooted =
        matches!(text, "." | ".." | "~") || ["/", "./", "../", "~/"].iter().any(|root| text.starts_with(root));
    // One word after a slash may as well be a password.
    let is_plain = text.matches('/').count() > 1 || !text.contains(|c: char| c.is_uppercase() || c.is_numeric());
    is_words(text, if is_rooted { "/._-~ " } else { "/._-" }) && (is_file || (is_rooted && is_plain))
}

/// Whether the value, under this name, is provably no secret. A URL is judged part by part, and not here.
pub fn is_public(name: &SettingName, value: &str) -> bool {
    let is_number = value.split('.').count() <= 2 && value.trim_end_matches(['m', 's', 'h']).split('.').all(is_digits);
    let is_one_case = !value.contains(char::is_uppercase) || !value.contains(char::is_lowercase);
    if value.is_empty() || has(BOOLEANS, &value.to_ascii_lowercase()) {
        true
    } else if is_number && name.is_number() {
        value.len() <= 10
    } else if is_path(value) {
        !name.is_secret() || (name.is_path() && value.matches(['/', '\\']).count() > 1)
    } else if name.ends_in("host hostname") && !name.is_secret() && value.contains('.') {
        is_host(value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(value, |(host, _)| host))
    } else if name.ends_in("email user username") && !name.is_secret() && value.contains('.') {
        is_lower_words(value, "-_.+@")
    } else if name.is_setting() {
        let is_short = !is_digits(value) || value.len() <= 3;
        is_short && is_words(value, "-_.,/*") && (is_one_case || name.ends_in("lang locale timezone tools tz"))
    } else {
        let is_small = is_number && value.len() <= 3 && !name.words().is_empty();
        !name.is_secret() && (is_small || has(VOCABULARY, value))
    }
}
