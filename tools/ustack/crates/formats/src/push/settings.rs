// SPDX-License-Identifier: GPL-2.0 OR MIT

//! OpenTelemetry's standard environment variables.

use std::time::Duration;
use std::{env, fs};

use anyhow::{anyhow, bail, ensure, Context, Result};
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfigBuilder};

use crate::otlp::Attributes;
use ustack_http as http;
use ustack_profile::text;

const TIMEOUT: Duration = Duration::from_secs(10);

/// What `parse` makes of a variable. An empty one counts as unset.
fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let parsed = value.to_str().context("it is not UTF-8").and_then(parse);

    parsed.map(Some).context(format!("cannot use {name}"))
}

/// The exporter's setting for profiles, or else that for all signals.
fn setting<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match variable(&format!("OTEL_EXPORTER_OTLP_PROFILES_{name}"), &parse)? {
        None => variable(&format!("OTEL_EXPORTER_OTLP_{name}"), parse),
        value => Ok(value),
    }
}

/// `key=value,key=value`, with percent escapes. An error does not quote it, as it may be secret.
fn pairs(list: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=').filter(|it| !it.0.trim().is_empty())?;
        Some((decode(key)?, decode(value)?))
    };
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let pairs: Option<_> = entries.map(pair).collect();

    pairs.context("expected KEY=VALUE,KEY=VALUE, with %2C for a comma in a value")
}

fn headers(list: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();

    for (number, (name, value)) in (1..).zip(pairs(list)?) {
        let bad = || anyhow!("header {number} has a character that HTTP does not allow");
        let name = HeaderName::try_from(name).map_err(|_| bad())?;
        headers.try_append(name, HeaderValue::try_from(value).map_err(|_| bad())?)?;
    }
    Ok(headers)
}

/// 0 means no limit, but the tool must be able to end.
fn timeout(milliseconds: &str) -> Result<Duration> {
    match milliseconds.trim().parse::<u32>() {
        Ok(0) => Ok(Duration::from_secs(3600)),
        Ok(number) => Ok(Duration::from_millis(number.into())),
        Err(_) => bail!("expected a number of milliseconds"),
    }
}

fn is_gzip(name: &str) -> Result<bool> {
    match name.to_ascii_lowercase().as_str() {
        "gzip" => Ok(true),
        "none" => Ok(false),
        _ => bail!("expected gzip or none"),
    }
}

fn read(path: &str) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path}"))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());

    found.with_context(|| format!("{path} holds no certificate in PEM form"))
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    let each = certificates.iter();

    each.map(|it| Certificate::from_der(it).to_owned())
        .collect()
}

fn client_certificate() -> Result<Option<ClientCert>> {
    let chain = setting("CLIENT_CERTIFICATE", certificates)?;
    let key = setting("CLIENT_KEY", |path| {
        let pem = read(path)?;
        let keys = (PrivateKeyDer::from_pem_slice(&pem).ok()).zip(PrivateKey::from_pem(&pem).ok());
        keys.with_context(|| format!("{path} holds no private key in PEM form"))
    })?;
    ensure!(
        chain.is_some() == key.is_some(),
        "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together"
    );
    let Some((chain, (der, key))) = chain.zip(key) else {
        return Ok(None);
    };
    let client = ClientCert::new_with_certs(&for_ureq(&chain), key);

    // The client would panic at its first connection.
    CertifiedKey::from_der(chain, der, &http::cryptography())
        .context("OTEL_EXPORTER_OTLP_CLIENT_KEY is not the key of the client's certificate")?;
    Ok(Some(client))
}

/// Reading the machine's authorities takes a while, so they are left out unless `is_needed`.
pub fn tls(is_needed: bool) -> Result<TlsConfigBuilder> {
    let roots = match setting("CERTIFICATE", certificates)? {
        Some(roots) => RootCerts::new_with_certs(&for_ureq(&roots)),
        None if is_needed => http::system_roots(),
        None => RootCerts::new_with_certs(&[]),
    };

    Ok(http::tls(roots).client_cert(client_certificate()?))
}

fn resource() -> Result<Attributes> {
    let host = fs::read("/proc/sys/kernel/hostname").ok();
    let host = host.map(|name| ("host.name".into(), text::printable(name.trim_ascii_end())));
    let given = variable("OTEL_RESOURCE_ATTRIBUTES", pairs)?.unwrap_or_default();
    let service = |name: &str| Ok(("service.name".into(), name.into()));
    let service = variable("OTEL_SERVICE_NAME", service)?;

    // Of two with one key, the later counts.
    let mut attributes = Attributes::new();
    attributes.extend(host.into_iter().chain(given).chain(service));
    Ok(attributes)
}

pub struct Settings {
    pub headers: HeaderMap,
    /// For each request, and for those that are left at the end.
    pub timeout: Duration,
    pub gzip: bool,
    pub resource: Attributes,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            headers: setting("HEADERS", headers)?.unwrap_or_default(),
            timeout: setting("TIMEOUT", timeout)?.unwrap_or(TIMEOUT),
            gzip: setting("COMPRESSION", is_gzip)?.unwrap_or(true),
            resource: resource()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_trimmed_and_unescaped() {
        let found = headers(" Authorization = Basic%20YQ== ,x-list=a%2Cb,empty=,").unwrap();

        assert_eq!(found["authorization"], "Basic YQ==");
        assert_eq!(found["x-list"], "a,b");
        assert_eq!(found["empty"], "");
    }

    #[test]
    fn a_bad_list_is_refused_without_being_quoted() {
        for list in [
            "secret",
            "=secret",
            "a=secret%0d%0ab: c",
            "se cret=a",
            "a=%ff",
        ] {
            let error = headers(list).unwrap_err().to_string();
            assert!(!error.contains("cret"), "{error}");
        }
    }
}
