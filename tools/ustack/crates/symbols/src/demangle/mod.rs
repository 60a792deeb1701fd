// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names that C++ and Rust functions have in their sources.

pub(crate) mod itanium;

use ustack_profile::text::printable;

/// Drops what a compiler appends to its own versions of a whole function, such as `.isra.0`.
fn without_clones(mut symbol: &[u8]) -> &[u8] {
    const KINDS: [&[u8]; 4] = [b"constprop", b"isra", b"llvm", b"lto_priv"];

    loop {
        let mut parts = symbol.rsplitn(3, |&byte| byte == b'.');
        match (parts.next(), parts.next(), parts.next()) {
            (Some([b'0'..=b'9', ..]), Some(kind), Some(rest)) if KINDS.contains(&kind) => {
                symbol = rest;
            }
            _ => return symbol,
        }
    }
}

/// A symbol as its author wrote it, without parameter types, hashes or versions.
pub fn demangled(symbol: &[u8]) -> String {
    let symbol = match symbol.windows(2).position(|pair| pair == b"@@") {
        Some(version) => &symbol[..version],
        None => symbol,
    };
    let symbol = without_clones(symbol);
    let rust = || {
        let name = rustc_demangle::try_demangle(std::str::from_utf8(symbol).ok()?).ok()?;
        Some(format!("{name:#}"))
    };
    let cpp = || itanium::demangle(std::str::from_utf8(symbol).ok()?);
    let is_mangled = symbol.starts_with(b"_Z") || symbol.starts_with(b"_R");

    match is_mangled.then(|| rust().or_else(cpp)).flatten() {
        Some(name) => printable(name.as_bytes()),
        None => printable(symbol),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_demangled() {
        for (symbol, name) in [
            ("_ZN4shop4Cart5totalEiPKc", "shop::Cart::total"),
            ("_ZThn8_N1a1fEv", "non-virtual thunk to a::f"),
            (
                "_ZTv0_n24_NSoD1Ev",
                "virtual thunk to std::ostream::~ostream",
            ),
            ("_ZTch0_v0_n24_N1a1fEv", "covariant return thunk to a::f"),
            ("_ZTW5count", "TLS wrapper function for count"),
            ("_ZGTtN1a1fEv", "transaction clone for a::f"),
            ("_Z1fIP1aPNS0_1bEEvv", "f<a*, a::b*>"),
            (
                "_Z1fIDv4_fCdEvT_T0_",
                "f<float __vector(4), double _Complex>",
            ),
            ("_Z1fIIicEEvDpT_", "f<int, char>"),
            ("_ZL6printfPKcU17pass_object_size1z", "printf"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Z3payi.constprop.0.isra.0", "pay"),
            ("run.lto_priv.0", "run"),
            ("run.isra.0.cold", "run.isra.0.cold"),
            ("i", "i"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangled(symbol.as_bytes()), name);
        }
    }
}
