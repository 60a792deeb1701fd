// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the instructions where a file's allocator is entered, and where it returns.

use std::collections::{BTreeMap, BTreeSet};

use ustack_symbols::arch::{self, Flow};
use ustack_symbols::elf::Elf;
use ustack_symbols::Symbols;

use super::wire::*;

/// Far more than the functions of any allocator have.
const MAX_INSTRUCTIONS: usize = 200_000;
const MAX_SITES: usize = 2000;

/// Whether a uprobe with this role is at the start of a call that gives a block.
pub fn allocates(role: Role) -> bool {
    !matches!(role, ROLE_RETURN | ROLE_FREE | ROLE_CATCH | ROLE_CLEAR)
}

/// What jemalloc, its Rust crate and tcmalloc put before the names, if they keep the C library's.
const PREFIXES: [&[u8]; 3] = [b"je_", b"_rjem_", b"tc_"];

fn role(name: &[u8]) -> Option<Role> {
    let name = name.split(|&byte| byte == b'@').next()?;
    let plain = PREFIXES
        .iter()
        .find_map(|prefix| name.strip_prefix(*prefix));

    Some(match plain.unwrap_or(name) {
        b"malloc" | b"valloc" | b"pvalloc" | b"mallocx" => ROLE_MALLOC,
        b"calloc" => ROLE_CALLOC,
        b"memalign" | b"aligned_alloc" => ROLE_MEMALIGN,
        b"posix_memalign" => ROLE_POSIX_MEMALIGN,
        b"realloc" | b"rallocx" => ROLE_REALLOC,
        b"reallocarray" => ROLE_REALLOCARRAY,
        b"free" | b"free_sized" | b"free_aligned_sized" | b"dallocx" | b"sdallocx" => ROLE_FREE,
        b"__cxa_begin_catch" => ROLE_CATCH,
        _ => {
            // C++'s operators. With other parameters they only place an object, or are a user's.
            let new = |code: &[u8]| Some((name.strip_prefix(code)?, ROLE_MALLOC));
            let delete = |code: &[u8]| Some((name.strip_prefix(code)?, ROLE_FREE));
            let (mut rest, role) = (new(b"_Znwm").or(new(b"_Znam")))
                .or(delete(b"_ZdlPv"))
                .or(delete(b"_ZdaPv"))?;

            for parameter in [&b"m"[..], b"St11align_val_t", b"RKSt9nothrow_t"] {
                rest = rest.strip_prefix(parameter).unwrap_or(rest);
            }
            rest.is_empty().then_some(role)?
        }
    })
}

/// Follows the jumps of a function, also into those that it ends by calling.
struct Search<'a> {
    binary: &'a Elf<'a>,
    symbols: &'a Symbols<'a>,
    seen: BTreeSet<u64>,
    /// The returns, and the jumps that stand for one.
    exits: Vec<(u64, Role)>,
}

impl Search<'_> {
    /// After a call that never returns comes another function.
    fn begins_function(&self, address: u64) -> bool {
        let symbols = &self.symbols.all;

        symbols
            .binary_search_by_key(&address, |it| it.address)
            .is_ok()
            || self.binary.function_start(address) == Some(address)
    }

    /// Whether this is a jump through the GOT, or to a PLT entry, whose target only a process has.
    fn jumps_to_import(&self, address: u64, flow: Flow) -> bool {
        let is_stub = |at| (self.binary.bytes_at(at)).is_some_and(|it| arch::is_got_jump(it, at));

        match flow {
            Flow::Jump(target) => is_stub(target),
            Flow::Stop => is_stub(address),
            _ => false,
        }
    }

    /// `end` is where the function's symbol ends. Up to there all is taken, for `switch` tables.
    fn follow(&mut self, role: Role, start: u64, end: u64) {
        let mut queue = vec![start];

        while let Some(address) = queue.pop().filter(|_| self.seen.len() < MAX_INSTRUCTIONS) {
            let is_new = self.seen.insert(address);
            let code = is_new.then(|| self.binary.bytes_at(address)).flatten();
            let Some((flow, next)) = code.and_then(|code| arch::decode(code, address)) else {
                continue;
            };

            match flow {
                Flow::Return => self.exits.push((address, ROLE_RETURN)),
                _ if role == ROLE_CALLOC && self.jumps_to_import(address, flow) => {
                    self.exits.push((address, ROLE_CLEAR));
                }
                Flow::Jump(target) | Flow::Branch(target) => queue.push(target),
                Flow::Next | Flow::Stop => {}
            }
            let goes_on = matches!(flow, Flow::Next | Flow::Branch(_));
            if (start..end).contains(&next) || (goes_on && !self.begins_function(next)) {
                queue.push(next);
            }
        }
    }
}

/// The file offsets to probe. There are none in a file that has no allocator.
///
/// Frees are needed only for `leaks`.
pub fn find(binary: &Elf, symbols: &Symbols, leaks: bool) -> BTreeMap<u64, Role> {
    let mut search = Search {
        binary,
        symbols,
        seen: BTreeSet::new(),
        exits: Vec::new(),
    };
    let mut sites = BTreeMap::new();

    for symbol in symbols.all.iter().filter(|symbol| !symbol.is_indirect) {
        let Some(role) = role(symbol.name).filter(|&role| leaks || role != ROLE_FREE) else {
            continue;
        };
        sites.insert(symbol.address, role);
        if allocates(role) {
            search.follow(
                role,
                symbol.address,
                symbol.address.saturating_add(symbol.size),
            );
        }
    }
    for (address, role) in search.exits {
        sites.entry(address).or_insert(role);
    }

    let in_file = |(address, role)| Some((binary.offset_of(address)?, role));
    sites
        .into_iter()
        .filter_map(in_file)
        .take(MAX_SITES)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_operators_that_allocate_and_free_have_a_role() {
        for (name, expected) in [
            ("_ZnamSt11align_val_tRKSt9nothrow_t", Some(ROLE_MALLOC)),
            ("_ZdlPvmSt11align_val_t", Some(ROLE_FREE)),
            ("_Znwm@@GLIBCXX_3.4", Some(ROLE_MALLOC)),
            ("_rjem_sdallocx", Some(ROLE_FREE)),
            ("_ZnwmPv", None),
            ("_ZdlPvS_", None),
            ("_Znwm.cold", None),
            ("malloc_trim", None),
        ] {
            assert_eq!(role(name.as_bytes()), expected, "{name}");
        }
    }
}
