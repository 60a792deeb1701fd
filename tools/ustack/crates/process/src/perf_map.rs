// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding and holding `/tmp/perf-PID.map`, in which a process names its generated code.

use std::fs::File;
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{open_regular, path_of, Files, Held, Pid, Unnamed};

/// How many of a map's last bytes an [`Ending`] has.
const ENDING_SIZE: u64 = 512;

/// Where a map ended at some time, and with what. A map that has only grown since still has that.
#[derive(Default)]
struct Ending {
    offset: u64,
    bytes: Vec<u8>,
}

impl Ending {
    fn read(file: &File, offset: u64, size: usize) -> Option<Self> {
        let mut bytes = vec![0; size];

        file.read_exact_at(&mut bytes, offset).ok()?;
        Some(Self { offset, bytes })
    }

    fn of(file: &File) -> Self {
        let size = file.metadata().map_or(0, |it| it.len());
        let offset = size.saturating_sub(ENDING_SIZE);

        Self::read(file, offset, (size - offset) as usize).unwrap_or_default()
    }

    fn is_in(&self, file: &File) -> bool {
        Self::read(file, self.offset, self.bytes.len()).is_some_and(|now| now.bytes == self.bytes)
    }
}

/// A process may write its map late or delete it early, so this holds the folder and the file.
pub struct PerfMap {
    folder: Option<Arc<Held>>,
    early: Option<Held>,
    name: String,
    /// As of the first sample in generated code, and then as of the end of the last period.
    ending: Mutex<Ending>,
}

impl PerfMap {
    pub fn open(pid: Pid, roots: &[PathBuf], files: &mut Files) -> Self {
        let tmp = Path::new("/tmp");
        // The process may have gone already. Its /tmp was probably ours if its PIDs were.
        let ours = (pid.own == pid.visible).then(|| tmp.into());
        let mut folders = roots.iter().map(|root| root.join("tmp")).chain(ours);
        let mut map = Self {
            folder: folders.find_map(|path| files.folder(&path)),
            early: None,
            name: format!("perf-{}.map", pid.own),
            ending: Mutex::default(),
        };

        let early = map.in_folder().ok().flatten();
        map.ending = early.as_ref().map(Ending::of).unwrap_or_default().into();
        map.early = early.map(|file| Held::new(file, &tmp.join(&map.name)));
        map
    }

    /// The file that is in the folder now.
    fn in_folder(&self) -> Result<Option<File>, Unnamed> {
        let Some(folder) = &self.folder else {
            return Ok(None);
        };
        let folder = folder.open().ok_or(Unnamed::FileLimit)?;
        let path = path_of(&folder).join(&self.name);

        Ok(open_regular(&path, libc::O_NOFOLLOW))
    }

    pub fn file(&self) -> Result<Option<File>, Unnamed> {
        match (self.in_folder(), &self.early) {
            (Ok(None) | Err(_), Some(early)) => early.open().map(Some).ok_or(Unnamed::FileLimit),
            (late, _) => late,
        }
    }

    /// Whether `file` has been written anew since the last call, and has not merely grown.
    pub fn was_rewritten(&self, file: &File) -> bool {
        let mut ending = self.ending.lock().unwrap_or_else(PoisonError::into_inner);

        !mem::replace(&mut *ending, Ending::of(file)).is_in(file)
    }
}
