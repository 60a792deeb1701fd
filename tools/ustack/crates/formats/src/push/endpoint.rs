// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The URL of `--push`.

use std::fmt;
use std::str::FromStr;

use ureq::http::Uri;

const PATH: &str = "/v1development/profiles";

/// Where requests go.
#[derive(Clone, Debug)]
pub struct Endpoint(pub Uri);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as http://HOST:4318 or https://HOST/PATH";

        let base: Uri = text.parse().or(Err(EXPECTED))?;
        let (Some(scheme @ ("http" | "https")), Some(server)) =
            (base.scheme_str(), base.authority())
        else {
            return Err(EXPECTED);
        };
        // The parser takes a port that is not a number for none, which would mean another one.
        let port_is_valid = server.port().is_some() || server.as_str().ends_with(server.host());
        if server.host().is_empty() || !port_is_valid {
            return Err(EXPECTED);
        }

        let path = base.path().trim_end_matches('/').trim_end_matches(PATH);
        let query = base.query().map_or(String::new(), |it| format!("?{it}"));
        let whole = format!("{scheme}://{server}{path}{PATH}{query}");
        whole.parse().map(Self).or(Err(EXPECTED))
    }
}

/// Without the password or the query, which may be secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.0.authority().map_or("", |it| it.as_str());
        let server = server.rsplit('@').next().unwrap_or_default();
        let scheme = self.0.scheme_str().unwrap_or_default();

        write!(f, "{scheme}://{server}{}", self.0.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_added_once_and_secrets_are_not_shown() {
        for (given, shown) in [
            ("http://a.test:4318", "http://a.test:4318"),
            ("HTTPS://[::1]/otlp/", "https://[::1]/otlp"),
            ("http://a.test/v1development/profiles", "http://a.test"),
            ("https://me:secret@a.test?key=secret", "https://a.test"),
        ] {
            let endpoint: Endpoint = given.parse().unwrap();
            assert_eq!(endpoint.to_string(), format!("{shown}{PATH}"));
            assert_eq!(endpoint.0.query().is_some(), given.contains('?'));
        }
    }

    #[test]
    fn all_else_is_refused() {
        let bad =
            "|a.test:4318|grpc://a.test|http://|http://:1|http://a:99999|http://a:x|http://a b";

        for text in bad.split('|') {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
