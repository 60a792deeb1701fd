// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding a file from its device and its path within its filesystem.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::under;

/// Undoes the octal escapes of `mountinfo`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();

    while let [first, rest @ ..] = field {
        let octal = || u8::from_str_radix(std::str::from_utf8(rest.get(..3)?).ok()?, 8).ok();
        let escaped = (*first == b'\\').then(octal).flatten();

        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

/// Where the mounts of one `mountinfo` file show `path` of the filesystem on `device`.
fn mounted_at(mountinfo: &[u8], device: u32, path: &Path) -> Vec<PathBuf> {
    // The kernel's own encoding, not that of `stat`.
    let device = format!("{}:{}", device >> 20, device & 0xf_ffff);
    let find = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(2);
        fields.next().filter(|&field| field == device.as_bytes())?;
        let rest = path.strip_prefix(unescape(fields.next()?)).ok()?;
        let point = unescape(fields.next()?);

        Some(point.components().chain(rest.components()).collect())
    };

    mountinfo.split(|&b| b == b'\n').filter_map(find).collect()
}

/// Paths that may lead to the file: in our mount namespace, and then in each of the others.
pub fn candidates(device: u32, path: &Path) -> impl Iterator<Item = PathBuf> + '_ {
    let through = move |process: &Path| {
        let mountinfo = fs::read(process.join("mountinfo")).unwrap_or_default();
        mounted_at(&mountinfo, device, path)
    };
    let mut seen = FxHashSet::default();
    let others = std::iter::once("/proc")
        .flat_map(fs::read_dir)
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.path()))
        .filter(move |process| fs::read_link(process.join("ns/mnt")).is_ok_and(|n| seen.insert(n)))
        .flat_map(move |process| {
            let root = process.join("root");
            let found = through(&process).into_iter();
            found.map(move |path| under(&root, &path))
        });

    through(Path::new("/proc/self")).into_iter().chain(others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bind_mounts_and_escapes_are_followed() {
        let mountinfo = b"\
21 1 8:1 / / rw - ext4 /dev/sda1 rw
22 21 8:2 /apps /my\\040apps rw - ext4 /dev/sda2 rw
23 21 8:2 /app /wrong rw - ext4 /dev/sda2 rw
24 21 8:2 /apps/bin/x /one-file rw - ext4 /dev/sda2 rw
";
        let found = mounted_at(mountinfo, (8 << 20) | 2, Path::new("/apps/bin/x"));
        let found: Vec<_> = found.iter().map(|path| path.as_os_str()).collect();

        assert_eq!(found, ["/my apps/bin/x", "/one-file"]);
    }
}
