// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The paths of cgroups, which the kernel sends once in each period that has a sample of them.

use std::mem;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use ustack_profile::text;
use ustack_profile::Cgroup;

#[derive(Default)]
pub struct Cgroups {
    current: FxHashMap<u64, Arc<Cgroup>>,
    previous: FxHashMap<u64, Arc<Cgroup>>,
}

/// Docker, containerd, CRI-O and Podman put a container's ID, 64 hexadecimal digits, in the name
/// of its cgroup. They also put it in that of its monitor, conmon, which runs outside.
fn container_id(path: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|b| b.is_ascii_hexdigit());
    let names = path.rsplit('/').filter(|name| !name.contains("-conmon-"));

    names
        .flat_map(|name| name.rsplit(['-', '.', ':']))
        .find(is_id)
}

impl Cgroups {
    /// A path that is not whole lacks its beginning.
    pub fn add(&mut self, id: u64, path: &Path, is_whole: bool) {
        let path = if is_whole { "" } else { "..." }.to_owned() + &text::path(path);
        let container = container_id(&path).map(str::to_owned);

        self.current
            .insert(id, Arc::new(Cgroup { path, container }));
    }

    pub fn get(&self, id: u64) -> Option<Arc<Cgroup>> {
        self.current.get(&id).or(self.previous.get(&id)).cloned()
    }

    /// Forgets those that have not been sent since the last call but one.
    pub fn end_period(&mut self) {
        self.previous = mem::take(&mut self.current);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_container_is_found_for_each_engine() {
        let (id, outer) = ("0123456789abcdef".repeat(4), "f".repeat(64));

        for (path, is_container) in [
            ("/system.slice/docker-ID.scope", true),
            ("/docker/ID", true),
            ("/docker/OUTER/docker/ID/init.scope", true),
            ("/kubepods.slice/pod1.slice/cri-containerd-ID.scope", true),
            ("/system.slice/pod1.slice:cri-containerd:ID", true),
            ("/machine.slice/libpod-ID.scope/container", true),
            ("/kubepods.slice/crio-conmon-ID.scope", false),
            ("/system.slice/backup-ID0.service", false),
            ("/", false),
        ] {
            let path = path.replace("ID", &id).replace("OUTER", &outer);
            assert_eq!(container_id(&path), is_container.then_some(&*id), "{path}");
        }
    }
}
