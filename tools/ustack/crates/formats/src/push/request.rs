// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One attempt to send a profile, and what OTLP makes of each answer.

use std::io::Read;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Request, Response};
use ureq::Agent;

use super::settings::{self, Settings};
use super::Endpoint;
use ustack_http as http;
use ustack_profile::text;

const PROTOBUF: &str = "application/x-protobuf";
/// How much of an answer is read.
const MAX_ANSWER: u64 = 64 << 10;
/// How much of a server's message is shown.
const MAX_MESSAGE: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the server's warning, if it has one.
    Taken(Option<String>),
    /// A partial success. It must not be sent again.
    PartlyTaken(String),
    Refused(String),
    /// It may be sent again, after at least this long.
    Later(String, Duration),
}

/// The `google.rpc.Status` of an error.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// `what`, and what the server says about it.
fn explained(what: String, message: &[u8]) -> String {
    match text::printable(message.trim_ascii()) {
        message if message.is_empty() => what,
        message => format!("{what}: {message:.MAX_MESSAGE$}"),
    }
}

/// A number of seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    let until_date = || {
        let date = httpdate::parse_http_date(value).ok()?;
        date.duration_since(SystemTime::now()).ok()
    };

    (value.parse().ok().map(Duration::from_secs)).or_else(until_date)
}

fn judge(answer: &Response<Vec<u8>>) -> Outcome {
    let (status, body) = (answer.status(), &answer.body()[..]);
    let is = |kind: &str| {
        let value = answer.headers().get(CONTENT_TYPE);
        value.is_some_and(|value| value.as_bytes().starts_with(kind.as_bytes()))
    };

    if status.is_success() {
        if is("text/html") {
            return Outcome::Refused("the answer is a web page, and not OTLP".into());
        }
        let decoded = ExportProfilesServiceResponse::decode(body).unwrap_or_default();
        let partial = decoded.partial_success.unwrap_or_default();
        let message = partial.error_message.as_bytes();
        return match partial.rejected_profiles {
            ..=0 if message.is_empty() => Outcome::Taken(None),
            ..=0 => Outcome::Taken(Some(explained("the server warns".into(), message))),
            number => {
                let what = format!("the server rejected {number} of what it was sent");
                Outcome::PartlyTaken(explained(what, message))
            }
        };
    }

    let message = match Status::decode(body) {
        Ok(status) if is(PROTOBUF) => status.message.into_bytes(),
        _ if is("text/plain") || is("application/json") => body.into(),
        _ => Vec::new(),
    };
    let why = explained(status.to_string(), &message);
    match status.as_u16() {
        429 | 502..=504 => {
            let delay = answer.headers().get(RETRY_AFTER).and_then(retry_after);
            Outcome::Later(why, delay.unwrap_or_default())
        }
        404 => Outcome::Refused(why + "; does the server have a pipeline for profiles?"),
        _ => Outcome::Refused(why),
    }
}

pub struct Client {
    agent: Agent,
    endpoint: Endpoint,
    headers: HeaderMap,
}

impl Client {
    pub fn new(endpoint: &Endpoint, settings: &Settings) -> Result<Self> {
        let tls = settings::tls(endpoint.0.scheme_str() == Some("https"))?;
        let config = http::client(tls)
            .timeout_global(Some(settings.timeout))
            .http_status_as_error(false)
            // The headers may hold secrets that are for this server alone.
            .max_redirects(0);

        let mut headers = settings.headers.clone();
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        if settings.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(Self {
            agent: config.build().into(),
            endpoint: endpoint.clone(),
            headers,
        })
    }

    fn exchange(&self, body: &[u8]) -> Result<Response<Vec<u8>>, ureq::Error> {
        let mut request = Request::post(&self.endpoint.0).body(body)?;
        request.headers_mut().clone_from(&self.headers);

        Ok(self.agent.run(request)?.map(|body| {
            let mut bytes = Vec::new();
            // The status has said whether the profile was taken, even if the rest is cut short.
            let _ = body.into_reader().take(MAX_ANSWER).read_to_end(&mut bytes);
            bytes
        }))
    }

    pub fn send(&self, body: &[u8]) -> Outcome {
        let why = match self.exchange(body) {
            Ok(answer) => return judge(&answer),
            Err(ureq::Error::Timeout(_)) => "no answer in time".into(),
            Err(ureq::Error::Io(error)) => text::one_line(&error),
            Err(ureq::Error::Protocol(_)) => "the answer is not HTTP/1; is it a gRPC port?".into(),
            Err(error) => text::one_line(&error),
        };

        Outcome::Later(why, Duration::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(status: u16, header: (&str, &str), body: &[u8]) -> Outcome {
        let answer = Response::builder()
            .status(status)
            .header(header.0, header.1);

        judge(&answer.body(body.into()).unwrap())
    }

    #[test]
    fn only_four_statuses_are_tried_again() {
        let is_retried =
            |&status: &u16| matches!(outcome(status, ("a", "b"), b""), Outcome::Later(..));

        assert_eq!(
            Vec::from_iter((100..600).filter(is_retried)),
            [429, 502, 503, 504]
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let delay = |value: &str| match outcome(503, ("retry-after", value), b"") {
            Outcome::Later(_, delay) => delay.as_secs(),
            other => panic!("{other:?}"),
        };
        let in_a_day = SystemTime::now() + Duration::from_secs(86_400);

        assert_eq!(delay("7"), 7);
        assert!((80_000..=86_400).contains(&delay(&httpdate::fmt_http_date(in_a_day))));
        assert_eq!(delay("Sun, 06 Nov 1994 08:49:37 GMT"), 0);
        assert_eq!(delay("-1"), 0);
    }

    #[test]
    fn a_servers_words_stay_one_short_line() {
        let long = [b"\x1b[2J\n".as_slice(), &[b'x'; 9000]].concat();
        let Outcome::Refused(why) = outcome(400, ("content-type", "text/plain"), &long) else {
            panic!("not refused");
        };

        assert!(why.starts_with(r"400 Bad Request: \x1b[2J\x0axx") && why.len() < 300);
    }

    #[test]
    fn a_success_may_be_partial_or_from_the_wrong_server() {
        let success = |kind, body: &[u8]| outcome(200, ("content-type", kind), body);
        let rejected = "the server rejected 2 of what it was sent: no";

        assert_eq!(success(PROTOBUF, b"\x0a\x00"), Outcome::Taken(None));
        assert_eq!(
            success(PROTOBUF, b"\x0a\x04\x12\x02no"),
            Outcome::Taken(Some("the server warns: no".into()))
        );
        assert_eq!(
            success(PROTOBUF, b"\x0a\x06\x08\x02\x12\x02no"),
            Outcome::PartlyTaken(rejected.into())
        );
        assert!(matches!(success("text/html", b"<p>"), Outcome::Refused(_)));
    }
}
