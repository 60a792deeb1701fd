// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What every HTTP client of the tool starts from.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsConfigBuilder};
use ureq::typestate::AgentScope;

/// The machine's certificate authorities, or those of `$SSL_CERT_FILE` and `$SSL_CERT_DIR`.
pub fn system_roots() -> RootCerts {
    let found = rustls_native_certs::load_native_certs().certs;

    RootCerts::from(found.iter().map(|it| Certificate::from_der(it).to_owned()))
}

#[expect(deprecated, reason = "the other provider takes minutes to compile")]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// TLS that trusts `roots`.
pub fn tls(roots: RootCerts) -> TlsConfigBuilder {
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(cryptography()))
        .root_certs(roots)
}

/// A client that heeds the usual proxy variables. It has no timeouts yet.
pub fn client(tls: TlsConfigBuilder) -> ConfigBuilder<AgentScope> {
    ureq::Agent::config_builder()
        .user_agent(concat!("ustack/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build())
}
