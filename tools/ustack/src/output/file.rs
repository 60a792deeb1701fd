// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Putting bytes at a path, all of them or none.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{fchown, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

/// The kernel's limit on symbolic links in one path.
const MAX_LINKS: usize = 40;

/// Somewhere that could be written when it was opened. Until it is written, nothing changes there.
pub enum Destination {
    /// A regular file, or none yet. It is found by its path when the time comes.
    Path(PathBuf),
    /// A pipe or a device.
    Stream(File),
}

/// Where `path` leads, though there may be nothing yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path::absolute(path)?;

    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            break;
        };
        path.pop();
        path.push(target);
    }
    Ok(path)
}

/// A new file in the folder of `path`, which goes when it is dropped.
fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;

    // The crate's own way of creating would add the random name to each error.
    Builder::new()
        .prefix(".ustack-")
        .make_in(folder, |path| File::create_new(path))
}

/// A disk may say that it is full only when it is asked to store the data.
pub fn write_and_sync(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_data()
}

/// Renames a finished file over `path`. An earlier file passes on its owner and its mode.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let new = create_beside(path)?;

    if let Some(old) = fs::symlink_metadata(path).ok().filter(|old| old.is_file()) {
        // Not every filesystem has these.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        let mode = Permissions::from_mode(old.mode() & 0o777);
        let _ = new.as_file().set_permissions(mode);
    }
    write_and_sync(new.as_file(), bytes)?;
    new.persist(path)?;
    Ok(())
}

/// Whether a file may be writable though it cannot be replaced: it is a mount point, as in a
/// container, or its folder may not be changed.
fn forbids_replacing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ResourceBusy | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
    )
}

/// Writes over a file, once the disk has set the room aside.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let (old_size, size) = (file.metadata()?.len(), bytes.len() as i64);

    // SAFETY: The call takes no pointers.
    let errno = unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size.max(1)) };
    if errno != 0 {
        file.set_len(old_size)?;
        return Err(io::Error::from_raw_os_error(errno));
    }
    write_and_sync(&file, bytes)?;
    file.set_len(size as u64)
}

impl Destination {
    /// Opening a FIFO waits for its reader.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, 0)
    }

    /// A pipe or a device gives an error where it would block, now and in [`Self::write`].
    pub fn open_without_waiting(path: &Path) -> io::Result<Self> {
        // For a regular file the flag would only turn another process's lease into an error.
        Self::open_with(path, if path.is_file() { 0 } else { libc::O_NONBLOCK })
    }

    fn open_with(path: &Path, flags: i32) -> io::Result<Self> {
        let exists = match File::options().write(true).custom_flags(flags).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self::Stream(file)),
            Ok(_) => true,
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        let path = follow_links(path)?;

        match create_beside(&path) {
            Err(error) if !(exists && forbids_replacing(&error)) => Err(error),
            _ => Ok(Self::Path(path)),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(stream) => stream.write_all(bytes),
            Self::Path(path) => match replace(path, bytes) {
                Err(error) if forbids_replacing(&error) && path.is_file() => overwrite(path, bytes),
                result => result,
            },
        }
    }
}
