// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the files that processes map. Each is opened once, and held while something needs it.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use ustack_probes::wire::Identity;
use ustack_probes::Identify;

use super::identity::Version;
use super::mapped_file::{MappedFile, Opened};
use super::maps::{self, Listed};
use super::{mounts, open_regular, path_of, under, Held, Pid, Range};

pub const VDSO: &str = "[vdso]";

/// What a file is known by, besides its name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Kernel(Identity),
    Stat(Version),
    /// The inode number of a file that was not found. It is never looked for again.
    Missing(u64),
}

fn named(path: &Path, key: Key) -> (OsString, Key) {
    (path.file_name().unwrap_or_default().into(), key)
}

fn without_deleted(path: &Path) -> &Path {
    let kept = path.to_str().and_then(|p| p.strip_suffix(" (deleted)"));

    kept.map_or(path, Path::new)
}

/// A copy of our own vDSO, which every 64-bit process shares.
fn copy_vdso() -> Option<File> {
    // Its two pages of code, its section headers, and perhaps other mappings after them.
    let mut image = vec![0; 1 << 16];
    let memory = File::open("/proc/self/mem").ok()?;
    // SAFETY: `getauxval` has no preconditions.
    let size = memory.read_at(&mut image, unsafe {
        libc::getauxval(libc::AT_SYSINFO_EHDR)
    });

    // SAFETY: The name is a C string.
    let fd = unsafe { libc::memfd_create(c"vdso".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: The descriptor is new, and so ours.
    let mut file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
    file.write_all(&image[..size.ok()?]).ok()?;
    Some(file)
}

#[derive(Default)]
pub struct Files {
    identify: Option<Identify>,
    known: FxHashMap<(OsString, Key), Weak<MappedFile>>,
    /// The size of `known` at which dead entries go.
    sweep_at: usize,
    /// By device and inode number.
    folders: FxHashMap<(u64, u64), Weak<Held>>,
    /// The process that was last asked whether its `mmap_lock` can be had, and the answer.
    lock_is_free: Option<(u32, bool)>,
    vdso: OnceLock<Arc<MappedFile>>,
}

impl Files {
    /// Files that can also be [reported](Self::reported).
    pub fn new(identify: Identify) -> Self {
        Self {
            identify: Some(identify),
            ..Self::default()
        }
    }

    fn identity(&self, file: &File) -> Option<Identity> {
        self.identify.as_ref()?(file)
    }

    /// The devices of the filesystems that the tool's own code keeps busy.
    pub fn own_devices(&self) -> Vec<u32> {
        let files = maps::all(Pid::ours()).into_iter();
        let device = |it: Listed| Some(self.identity(&open_regular(&it.path, 0)?)?.device);

        files
            .filter(|it| it.inode != 0)
            .filter_map(device)
            .collect()
    }

    fn get(&self, path: &Path, key: Key) -> Option<Arc<MappedFile>> {
        self.known.get(&named(path, key))?.upgrade()
    }

    fn insert(&mut self, path: &Path, key: Key, file: &Arc<MappedFile>) {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, file| file.strong_count() > 0);
            self.folders.retain(|_, folder| folder.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.known.insert(named(path, key), Arc::downgrade(file));
    }

    fn entry(&mut self, path: &Path, key: Key) -> Arc<MappedFile> {
        self.get(path, key).unwrap_or_else(|| {
            let file = Arc::new(MappedFile::new(path));
            self.insert(path, key, &file);
            file
        })
    }

    /// Opens what `route` leads to, and then asks what it is, so that a write between shows.
    fn open(&self, route: &Path) -> Option<(Opened, Identity)> {
        let file = open_regular(route, 0)?;
        // A link in `/proc/PID` is gone as soon as its process is.
        let path = fs::read_link(path_of(&file)).ok()?;
        let opened = Opened::new(file.try_clone().ok()?, route, without_deleted(&path))?;

        opened.checksum(&file);
        Some((opened, self.identity(&file)?))
    }

    /// A file that the kernel reported. `path` is within its filesystem.
    pub fn reported(
        &mut self,
        pid: Pid,
        range: Range,
        path: &Path,
        wanted: Identity,
    ) -> Arc<MappedFile> {
        let is_new = self.get(path, Key::Kernel(wanted)).is_none();
        let file = self.entry(path, Key::Kernel(wanted));
        if file.opened.get().is_some() {
            return file;
        }

        // By now the process may have another file at the same addresses.
        let link = pid.map_file(range);
        let by_mapping = self.open(&link).filter(|&(_, found)| {
            found == wanted || (found.is_same_inode(wanted) && link.exists())
        });
        // The path tells subvolumes apart, as the address would.
        let by_path = || {
            mounts::candidates(wanted.device, path)
                .filter_map(|route| self.open(&route))
                .find(|(_, found)| found.is_same_but_for_address(wanted))
        };

        if let Some((opened, found)) = by_mapping.or_else(|| is_new.then(by_path)?) {
            let _ = file.opened.set(opened);
            // An address that is no longer this file's may become another's.
            if found.address != wanted.address {
                self.known.remove(&named(path, Key::Kernel(wanted)));
                self.insert(path, Key::Kernel(found), &file);
            }
        }
        file
    }

    fn lock_is_free(&mut self, pid: Pid, range: Range) -> bool {
        let known = self.lock_is_free.filter(|&(id, _)| id == pid.visible);
        let is_free = known.map_or_else(|| maps::lock_is_free(pid, range), |(_, is_free)| is_free);

        self.lock_is_free = Some((pid.visible, is_free));
        is_free
    }

    /// A path that leads to the file of a mapping.
    fn locate(&mut self, pid: Pid, listed: &Listed) -> Option<(PathBuf, Metadata)> {
        let with_metadata = |route: PathBuf| Some((fs::metadata(&route).ok()?, route));
        let path = without_deleted(&listed.path);
        let program = listed.is_program_of(pid).then(|| pid.path("exe"));
        let mut candidates = program
            .into_iter()
            .chain([under(&pid.path("root"), path), path.into()])
            .filter_map(with_metadata)
            .filter(|(metadata, _)| metadata.ino() == listed.inode);

        // `stat` gives other devices than the mapping's on overlays and btrfs, and on btrfs an
        // inode number is not unique. The mapping's own link is certain, but takes privileges.
        let found = candidates
            .clone()
            .find(|(metadata, _)| metadata.dev() == listed.device)
            .or_else(|| {
                let is_free = self.lock_is_free(pid, listed.range);
                with_metadata(is_free.then(|| pid.map_file(listed.range))?)
            })
            .or_else(|| candidates.find(|(_, route)| maps::maps_like(pid, listed.range, route)));

        found.map(|(metadata, route)| (route, metadata))
    }

    /// A file that a line of `/proc/PID/maps` names.
    pub fn listed(&mut self, pid: Pid, listed: &Listed) -> Arc<MappedFile> {
        let path = without_deleted(&listed.path);
        let found = self.locate(pid, listed).and_then(|(route, metadata)| {
            let version = Version::of(&metadata);
            self.get(path, Key::Stat(version))
                .or_else(|| self.open_listed(&route, path, version))
        });

        found.unwrap_or_else(|| self.entry(path, Key::Missing(listed.inode)))
    }

    fn open_listed(
        &mut self,
        route: &Path,
        path: &Path,
        wanted: Version,
    ) -> Option<Arc<MappedFile>> {
        let file = open_regular(route, 0)?;
        if Version::of(&file.metadata().ok()?) != wanted {
            return None;
        }

        // The containers of one image share their files, which only the kernel can tell.
        let key = self.identity(&file).map_or(Key::Stat(wanted), Key::Kernel);
        let mapped = self.entry(path, key);
        if mapped.opened.get().is_none() {
            let _ = mapped.opened.set(Opened::new(file, route, path)?);
        }
        self.insert(path, Key::Stat(wanted), &mapped);
        Some(mapped)
    }

    /// A folder, which all that ask for the same one share.
    pub fn folder(&mut self, path: &Path) -> Option<Arc<Held>> {
        let mut options = File::options();
        let folder = options.read(true).custom_flags(libc::O_DIRECTORY);
        let folder = folder.open(path).ok()?;
        let metadata = folder.metadata().ok()?;
        let known = self.folders.entry((metadata.dev(), metadata.ino()));
        let known = known.or_default();

        Some(known.upgrade().unwrap_or_else(|| {
            // Unlike `path`, the folder's own name may outlast the process.
            let name = fs::read_link(path_of(&folder)).unwrap_or_else(|_| path.into());
            let held = Arc::new(Held::new(folder, &name));
            *known = Arc::downgrade(&held);
            held
        }))
    }

    /// The vDSO that is mapped at `range`.
    pub fn vdso(&mut self, range: Range) -> Arc<MappedFile> {
        let name = Path::new(VDSO);
        let of_ours = || {
            let vdso = MappedFile::new(name);

            if let Some(opened) = copy_vdso().and_then(|file| Opened::new(file, name, name)) {
                let _ = vdso.opened.set(opened);
            }
            Arc::new(vdso)
        };

        if range.start <= u32::MAX.into() {
            return self.entry(name, Key::Missing(0));
        }
        self.vdso.get_or_init(of_ours).clone()
    }
}
