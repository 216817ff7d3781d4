//! Parses the URLs in the gateway's flags.

/// Checks a URL, and returns it in normal form without a trailing slash.
pub fn base_url(text: &str) -> Result<String, String> {
    let endpoint = germline_flow::Endpoint::parse(text).map_err(|problem| format!("it {problem}"))?;
    Ok(format!("{}{}", endpoint.origin, endpoint.prefix()))
}
