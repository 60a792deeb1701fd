// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning names from programs, which may hold any bytes, into text.

use std::fmt::{Display, Write};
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

    if bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        return String::from_utf8_lossy(bytes).into();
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

/// An error and its causes, without the numbers of errnos.
pub fn one_line(error: &impl Display) -> String {
    let message = format!("{error:#}");
    let gist = message.split(" (os error ").next().unwrap_or_default();

    printable(gist.as_bytes())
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

/// "a, b or c".
pub fn alternatives<'a>(words: impl Iterator<Item = &'a str>) -> String {
    match Vec::from_iter(words).split_last() {
        Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
        only => only.map_or("", |(word, _)| word).into(),
    }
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
    fn nearly_all_is_not_rounded_to_all() {
        assert_eq!(percent(99_999, 100_000), "99.9%");
        assert_eq!(percent(7, 7), "100.0%");
    }
}
