// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding a program or a library by the name that a user types.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The real path of what [`by_name`] finds.
pub fn binary(file: &Path) -> Option<PathBuf> {
    by_name(file)?.canonicalize().ok()
}

/// `file` itself, or else a program on the `PATH` or a library of the system. It may be a link.
pub fn by_name(file: &Path) -> Option<PathBuf> {
    let (programs, arch) = (env::var("PATH").unwrap_or_default(), env::consts::ARCH);
    let search = format!("{programs}:/usr/local/lib:/usr/lib/{arch}-linux-gnu:/usr/lib64:/usr/lib");
    let is_bare = !file.as_os_str().as_bytes().contains(&b'/');
    let elsewhere = env::split_paths(&search).filter(|_| is_bare);

    std::iter::once(PathBuf::new())
        .chain(elsewhere)
        .map(|folder| folder.join(file))
        .find(|path| path.is_file())
}
