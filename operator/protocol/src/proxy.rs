//! The administrator's HTTP proxy for traffic that leaves the cluster.

use germline_flow::{Endpoint, Host, Origin, Scheme};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub origin: Origin,
    /// Names, each with all under it, and CIDRs that are reached directly.
    pub except: Vec<String>,
}

/// Reads the proxy's URL, for a flag.
pub fn parse(url: &str) -> Result<Origin, String> {
    let origin = Endpoint::parse(url).map_err(|problem| format!("it {problem}"))?.origin;
    (origin.scheme == Scheme::Http && !origin.host.is_wildcard())
        .then_some(origin)
        .ok_or("it must be http://HOST:PORT".into())
}

impl Proxy {
    pub fn serves(&self, host: &Host) -> bool {
        let covers = |entry: &String| match (entry.parse::<ipnet::IpNet>(), host) {
            (Ok(range), Host::Address(address)) => range.contains(address),
            _ => match Host::parse(entry.trim_start_matches(['*', '.'])) {
                Ok(Host::Name(name)) if Host::Wildcard(name.clone()).covers(host) => true,
                other => other.as_ref() == Ok(host),
            },
        };
        !self.except.iter().any(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_are_names_with_all_under_them_and_ranges() {
        let except = [".Corp.example", "10.0.0.0/8", "203.0.113.9"].map(Into::into).into();
        let proxy = Proxy { origin: parse("http://proxy.example:3128/").unwrap(), except };
        let hosts = ["corp.example", "a.corp.example", "10.1.1.1", "203.0.113.9", "evilcorp.example", "203.0.113.1"];
        assert_eq!(
            hosts.map(|host| proxy.serves(&Host::parse(host).unwrap())),
            [false, false, false, false, true, true]
        );
    }
}
