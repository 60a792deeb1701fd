// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning names from programs, which may hold any bytes, into text.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether a terminal, a line-based reader or an XML parser would choke on `c` or be misled by it.
fn is_odd(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `bytes` as one line of printable text, with `\xNN` for the rest.
pub fn printable(bytes: &[u8]) -> String {
    fn escape(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }

    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_odd(c) {
                escape(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

/// A path as [`printable`] text.
pub fn path(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}

/// The part of `bytes` before the first zero.
pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Two hexadecimal digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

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
    let other_cpp = || {
        let options = cpp_demangle::DemangleOptions::new()
            .no_params()
            .no_return_type();
        let symbol = cpp_demangle::Symbol::new(symbol).ok()?;
        symbol.demangle_with_options(&options).ok()
    };
    let cpp = || crate::itanium::demangle(std::str::from_utf8(symbol).ok()?);
    let is_mangled = symbol.starts_with(b"_Z") || symbol.starts_with(b"_R");

    match is_mangled
        .then(|| rust().or_else(cpp).or_else(other_cpp))
        .flatten()
    {
        Some(name) => printable(name.as_bytes()),
        None => printable(symbol),
    }
}

/// An error and its causes, without the numbers of errnos.
pub fn one_line(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    let gist = message.split(" (os error ").next().unwrap_or_default();

    printable(gist.as_bytes())
}

/// Tells the user something. It never fails, and does not wait for a reader that has stalled.
pub fn say(line: &str) {
    crate::streams::print_lines(format!("ustack: {line}\n"));
}

/// `part` as a share of `whole`, which reads 100% only if it is all.
pub fn percent(part: u64, whole: u64) -> String {
    let tenths = u128::from(part) * 1000 / u128::from(whole.max(1));

    format!("{}.{}%", tenths / 10, tenths % 10)
}

/// "1 thing" or "2 things".
pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_bytes_are_escaped_and_letters_kept() {
        assert_eq!(printable(b"a\n\x1b[0m\xff\xc3"), r"a\x0a\x1b[0m\xff\xc3");
        assert_eq!(printable("größe".as_bytes()), "größe");
        assert_eq!(printable("\u{ffff}".as_bytes()), r"\xef\xbf\xbf");
    }

    #[test]
    fn symbols_are_demangled() {
        for (symbol, name) in [
            ("_ZN4shop4Cart5totalEiPKc", "shop::Cart::total"),
            ("_ZThn8_N1a1fEv", "non-virtual thunk to a::f"),
            ("_Z1fIP1aPNS0_1bEEvv", "f<a*, a::b*>"),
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

    #[test]
    fn nearly_all_is_not_rounded_to_all() {
        assert_eq!(percent(99_999, 100_000), "99.9%");
        assert_eq!(percent(7, 7), "100.0%");
    }
}
