// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Probing the allocators in the files that the recorded processes map.
//!
//! A process that maps a file for the first time in a recording is held in the kernel until the
//! tool has examined it, so no call is missed. `allocators.bpf.c` is the other half.

use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::examined::Examined;
use super::sites;
use super::wire::Role;
use crate::uprobes::{Refusal, Site, Uprobes};
use ustack_probes::bpf::Plain;
use ustack_probes::{Identify, Recorder};
use ustack_process::{Identity, MappedFile, Version};
use ustack_profile::text;
use ustack_symbols::sources::Image;

/// How many files are remembered, and how many are complained about.
const MAX_KNOWN: usize = 4096;
const MAX_COMPLAINTS: usize = 5;
/// How long a file that no process maps keeps its uprobes, which keep its filesystem busy.
const UNUSED_TIME: Duration = Duration::from_secs(5);

/// File offsets, in the order in which they are probed.
type Sites = Rc<[(u64, Role)]>;

struct Probed {
    /// What [`Uprobes`] knows the file by.
    number: u64,
    sites: Sites,
    /// The file's key in the `examined` map. It changes with `chmod`, for one.
    identity: Identity,
    last_mapped: Instant,
    /// It is unused, and out of the `examined` map, so a process that maps it now is held.
    is_retiring: bool,
}

pub struct Allocators {
    /// The maps of the same names.
    roles: MapHandle,
    examined: Examined,
    identify: Identify,
    leaks: bool,
    known: FxHashMap<Identity, Sites>,
    /// These are all by the address of the inode.
    probed: FxHashMap<u64, Probed>,
    /// Files that have an allocator and no uprobes, and whether another try may succeed.
    refused: FxHashMap<u64, (Identity, bool)>,
    complaints: FxHashSet<String>,
}

impl Allocators {
    pub fn new(recorder: &Recorder, leaks: bool) -> anyhow::Result<Self> {
        Ok(Self {
            roles: recorder.map("roles")?,
            examined: Examined::new(recorder.map("examined")?),
            identify: recorder.identifier()?,
            leaks,
            known: FxHashMap::default(),
            probed: FxHashMap::default(),
            refused: FxHashMap::default(),
            complaints: FxHashSet::default(),
        })
    }

    fn complain(&mut self, file: &MappedFile, why: &str) {
        let line = format!(
            "allocations in {} are missed: {why}",
            text::path(file.path())
        );

        if self.complaints.len() < MAX_COMPLAINTS && self.complaints.insert(line.clone()) {
            log::warn!("{line}");
        }
    }

    fn examine(&mut self, mapped: &MappedFile, file: &File) -> Option<Sites> {
        let image = Image::new(file, mapped.open_debug_files().unwrap_or_default())?;
        let sources = image.sources()?;
        let binary = &sources.binary;
        let mut sites = Vec::from_iter(sites::find(binary, &sources.symbols(), self.leaks));

        let imports = binary.0.section_by_name(".dynstr");
        let is_static = imports.is_none_or(|names| names.size() <= 1);
        if !binary.0.is_64() && (is_static || !sites.is_empty()) {
            self.complain(mapped, "it is 32-bit code");
        } else if sites.is_empty() && is_static && sources.is_stripped {
            self.complain(mapped, "it is linked statically, and has no symbols");
        }
        // In a running process, no call may be seen to begin before its end or its free can be.
        sites.sort_by_key(|&(_, role)| sites::allocates(role));
        binary.0.is_64().then(|| sites.into())
    }

    fn sites(&mut self, identity: Identity, mapped: &MappedFile, file: &File) -> Sites {
        if !self.known.contains_key(&identity) {
            if self.known.len() == MAX_KNOWN {
                self.known.clear();
            }
            let sites = self.examine(mapped, file).unwrap_or_default();
            self.known.insert(identity, sites);
        }
        self.known[&identity].clone()
    }

    fn identity(&self, mapped: &MappedFile) -> Option<Identity> {
        *(mapped.identity).get_or_init(|| (self.identify)(&mapped.open().ok()?))
    }

    fn forget(&mut self, probed: &Probed) {
        self.examined.remove(probed.identity);
        for &(offset, _) in probed.sites.iter() {
            let _ = self.roles.delete(
                Site {
                    file: probed.number,
                    offset,
                }
                .as_bytes(),
            );
        }
    }

    /// Drops the files for which `goes` is true, with their uprobes.
    fn drop_probed(&mut self, uprobes: &mut Uprobes, goes: impl Fn(&Uprobes, &Probed) -> bool) {
        let gone = self.probed.iter().filter(|(_, it)| goes(uprobes, it));

        for inode in gone.map(|(&inode, _)| inode).collect::<Vec<_>>() {
            let probed = self.probed.remove(&inode).expect("it was just there");
            self.forget(&probed);
            if uprobes.has(probed.number) {
                uprobes.remove(probed.number);
            } else {
                // It was opened for writing, and may be unchanged when that is over.
                self.refused.insert(inode, (probed.identity, true));
            }
        }
    }

    fn probe(
        &mut self,
        uprobes: &mut Uprobes,
        (file, version): (&File, Version),
        probed: Probed,
    ) -> Result<(), Refusal> {
        let offsets: Vec<_> = probed.sites.iter().map(|site| site.0).collect();
        let note_role = |&(offset, role): &(u64, Role)| {
            let key = Site {
                file: probed.number,
                offset,
            };
            (self.roles).update(key.as_bytes(), role.as_bytes(), MapFlags::ANY)
        };

        (probed.sites.iter().try_for_each(note_role))
            .or(Err(Refusal::TooManyFiles))
            .and_then(|()| uprobes.add(probed.number, file, version, &offsets))
            .inspect_err(|_| self.forget(&probed))?;
        self.probed.insert(probed.identity.address, probed);
        Ok(())
    }

    /// Probes the allocator in a file that a followed process maps, if it has one.
    pub fn follow(&mut self, uprobes: &mut Uprobes, mapped: &MappedFile) {
        let Some(identity) = self.identity(mapped) else {
            return;
        };
        uprobes.read_news();
        self.drop_probed(uprobes, |uprobes, it| !uprobes.has(it.number));

        if let Some(probed) = self.probed.get_mut(&identity.address) {
            (probed.last_mapped, probed.is_retiring) = (Instant::now(), false);
            if probed.identity.changed < identity.changed {
                self.examined.remove(probed.identity);
                probed.identity = identity;
            }
            return self.examined.insert(probed.identity);
        }
        let refused = self.refused.get(&identity.address).copied();
        if refused == Some((identity, false))
            || self.known.get(&identity).is_some_and(|it| it.is_empty())
        {
            return self.examined.insert(identity);
        }

        let Some((file, version)) = mapped.open_with_version() else {
            return;
        };
        let sites = self.sites(identity, mapped, &file);
        self.refused.remove(&identity.address);
        if sites.is_empty() {
            return self.examined.insert(identity);
        }
        let probed = Probed {
            number: uprobes.new_number(),
            sites,
            identity,
            last_mapped: Instant::now(),
            is_retiring: false,
        };
        match self.probe(uprobes, (&file, version), probed) {
            Ok(()) => self.examined.insert(identity),
            Err(refusal) => {
                uprobes.files_missed += u64::from(refused.is_none());
                (self.refused).insert(identity.address, (identity, refusal.may_pass()));
                self.complain(mapped, &text::one_line(&refusal));
            }
        }
    }

    /// Lets go of the files that are not among the `mapped`, and tries the refused ones again.
    ///
    /// A record of a new mapping may still be in the ring, so a file retires first. It goes at the
    /// next call, when that record has been acted on.
    pub fn tidy<'a>(
        &mut self,
        uprobes: &mut Uprobes,
        mapped: impl Iterator<Item = &'a MappedFile>,
    ) {
        let now = Instant::now();
        let by_identity = mapped.filter_map(|file| Some((self.identity(file)?, file)));
        let mapped: FxHashMap<_, _> = by_identity.collect();
        let inodes: FxHashSet<_> = mapped.keys().map(|it| it.address).collect();
        // Room for the next file is worth more than the uprobes of an unused one.
        let patience = if uprobes.is_full() {
            Duration::ZERO
        } else {
            UNUSED_TIME
        };

        self.drop_probed(uprobes, |uprobes, it| {
            let is_unused = it.is_retiring && !inodes.contains(&it.identity.address);
            !uprobes.has(it.number) || is_unused
        });
        for (inode, probed) in &mut self.probed {
            if inodes.contains(inode) {
                probed.last_mapped = now;
            } else if now - probed.last_mapped > patience {
                probed.is_retiring = true;
                self.examined.remove(probed.identity);
            }
        }

        self.refused.retain(|inode, _| inodes.contains(inode));
        for (identity, file) in mapped {
            if self.refused.contains_key(&identity.address) {
                self.follow(uprobes, file);
            }
        }
    }

    /// How many files with an allocator have no uprobes now.
    pub fn unprobed(&self) -> u64 {
        self.refused.len() as u64
    }
}
