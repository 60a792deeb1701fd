// SPDX-License-Identifier: GPL-2.0

//! The module's cache and tables: what is shared, what is kept, and within what limit.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gimli::CfaRule;
use ustack_host::binary::cache::{Cache, Handle};
use ustack_host::binary::compile::Compilation;
use ustack_host::binary::frameless::FRAMELESS;
use ustack_host::binary::identity::Identity;
use ustack_host::binary::load::load;
use ustack_host::binary::object::Priority;
use ustack_host::binary::table::PART;
use ustack_host::sys::alloc::FAIL_AT;
use ustack_host::sys::module::CACHE_LIMIT;
use ustack_host::sys::sync::then_grace_period;
use ustack_host::walk::long::LongRule;
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::packed::PackedRule;
use ustack_host::walk::source::FileOffset;
use ustack_host::walk::tables::{Compiler, Scratch};
use ustack_host::walk::trace::End;
use ustack_host::{Bytes, File};

use crate::dwarf::Dwarf;
use crate::eh_frame::LIBC;
use crate::support::{build, read, Elf};

/// A file, and the frame size that gimli gives some of its places.
struct Known {
    bytes: Vec<u8>,
    sizes: Vec<(u64, i64)>,
}

impl Known {
    fn new(elf: &Elf) -> Self {
        let mut sizes = Vec::new();

        Dwarf::new(elf).each_row(|row, _| {
            if let CfaRule::RegisterAndOffset {
                register: gimli::Register(7),
                offset: size @ 8..,
            } = *row.cfa()
            {
                if row.register(gimli::Register(16)) == gimli::RegisterRule::Offset(-8) {
                    sizes.push((elf.offset(row.start_address()), size));
                }
            }
        });
        fastrand::Rng::with_seed(1).shuffle(&mut sizes);
        let bytes = elf.image.bytes.clone();
        Self { bytes, sizes }
    }

    fn libc() -> Self {
        Self::new(&Elf::new(read(LIBC)))
    }

    fn open(&self) -> File<Bytes<'_>> {
        File::new(Bytes(&self.bytes))
    }

    fn reopen(&self, identity: Identity) -> File<Bytes<'_>> {
        File::with_identity(Bytes(&self.bytes), identity)
    }
}

/// Finds a place's rule as a walk does, checks it, and tells whether the cache had it.
fn check(
    cache: &Cache,
    file: &mut File<Bytes<'_>>,
    (offset, size): (u64, i64),
) -> Result<bool, End> {
    let (offset, position, word) = (FileOffset(offset), Position::Exact, WordSize::Eight);
    let binary = load(cache, file)?;
    let known = Handle::of(&binary).map(|it| cache.look_up(it, offset, position, word, None));
    let known = known.filter(|&rule| rule != PackedRule::NONE);
    let rule = match known {
        Some(rule) => rule,
        None => {
            let (binary, scratch) = (&*binary, &mut Scratch::new());
            let mut compilation = Compilation {
                cache,
                binary,
                file,
                scratch,
            };
            let (rule, crowded) =
                compilation.frame(offset, position, word, &mut LongRule::new())?;

            let _ = crowded.map(|page| compilation.crowded_page(page));
            rule
        }
    };

    if let Some(rule) = rule.unpack() {
        assert_eq!(i64::from(rule.row.cfa.offset), size, "{offset:x?}");
    }
    Ok(known.is_some())
}

/// How many of `places` the cache did not have. No other thread uses it.
fn misses(cache: &Cache, file: &mut File<Bytes<'_>>, places: &[(u64, i64)]) -> usize {
    let missed = places.iter().filter(|&&place| {
        // SAFETY: The cache is this thread's alone.
        let was_known = unsafe { then_grace_period(|| check(cache, file, place)) }.unwrap();

        assert!(cache.size().1 <= CACHE_LIMIT.get());
        !was_known
    });

    missed.count()
}

#[test]
fn function_is_compiled_once_for_all_its_rows_and_all_who_open_the_file() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let file = &mut libc.open();

    assert!(misses(&cache, file, &libc.sizes) < libc.sizes.len() / 5);

    let again = &mut libc.reopen(file.identity);
    assert_eq!(misses(&cache, again, &libc.sizes), 0);
    assert_eq!((again.reads, cache.size().0), (0, 1));
}

#[test]
fn files_that_differ_in_any_word_share_nothing() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let first = libc.open().identity;

    assert_eq!(
        check(&cache, &mut libc.reopen(first), libc.sizes[0]),
        Ok(false)
    );
    // So few that none is evicted, though all hash alike.
    for word in [0, 2, 5, 9] {
        let mut other = first;
        other.words[word] += 2;
        assert_eq!(
            check(&cache, &mut libc.reopen(other), libc.sizes[0]),
            Ok(false)
        );
    }
    assert_eq!(
        check(&cache, &mut libc.reopen(first), libc.sizes[0]),
        Ok(true)
    );
}

#[test]
fn nothing_is_kept_of_a_file_that_may_change_or_has() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let (unsettled, changing) = (&mut libc.open(), &mut libc.open());

    unsettled.identity.words[0] = 0;
    assert_eq!(misses(&cache, unsettled, &[libc.sizes[0]; 3]), 3);
    assert_eq!(cache.size(), (0, 0));

    load(&cache, changing).unwrap();
    changing.is_changed = true;
    assert_eq!(misses(&cache, changing, &[libc.sizes[0]; 3]), 3);
}

#[test]
fn table_that_outgrows_the_cache_starts_again_and_stays_right() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let file = &mut libc.open();

    CACHE_LIMIT.set(32 << 10);
    misses(&cache, file, &libc.sizes);
    assert!(cache.size().1 > 24 << 10);
    assert_eq!(misses(&cache, file, &[libc.sizes[0]; 9]), 1);
}

#[test]
fn eviction_spares_the_file_that_is_in_use() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let (busy, first_idle) = (&mut libc.open(), &mut libc.open());
    let places = &libc.sizes[..8];

    CACHE_LIMIT.set(256 << 10);
    misses(&cache, busy, places);
    misses(&cache, first_idle, places);
    for _ in 0..500 {
        misses(&cache, &mut libc.open(), places);
        assert_eq!(misses(&cache, busy, places), 0);
    }
    assert!(cache.size().1 > 240 << 10);
    assert_ne!(misses(&cache, first_idle, places), 0);
}

#[test]
fn handle_of_an_evicted_binary_finds_nothing() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let (file, place) = (&mut libc.open(), libc.sizes[0]);
    let handle = Handle::of(&load(&cache, file).unwrap()).unwrap();
    let look_up = || {
        cache.look_up(
            handle,
            FileOffset(place.0),
            Position::Exact,
            WordSize::Eight,
            None,
        )
    };

    misses(&cache, file, &[place]);
    assert_ne!(look_up(), PackedRule::NONE);
    assert!(cache.reclaim(cache.reclaimable()) > 0);
    assert_eq!(cache.size(), (0, 0));
    // The same file is back in the same slot.
    misses(&cache, file, &[place]);
    assert_eq!(look_up(), PackedRule::NONE);
}

#[test]
fn walk_that_holds_an_evicted_binary_holds_no_table() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let file = &mut libc.open();
    let held = load(&cache, file).unwrap();

    misses(&cache, file, &libc.sizes[..8]);
    assert_ne!(held.used_bytes(), 0);
    cache.reclaim(cache.reclaimable());
    assert_eq!(held.used_bytes(), 0);
}

#[test]
fn tables_that_wait_to_be_freed_are_limited() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let (file, last) = (&mut libc.open(), libc.sizes[0]);

    CACHE_LIMIT.set(32 << 10);
    // With no grace period, the table can start again only a few times.
    for &place in &libc.sizes[1..] {
        check(&cache, file, place).unwrap();
    }
    assert_eq!(misses(&cache, file, &[last; 9]), 9);
}

#[test]
fn failure_of_one_file_is_not_that_of_another_with_its_digest() {
    let program = "echo 'int main(void) { return 0; }' | gcc -xc -static -o $OUT -";
    let (program, cache) = (
        Known::new(&Elf::new(build("twin", program))),
        Cache::new().unwrap(),
    );
    let (first, twin) = (&mut program.open(), &mut program.open());

    twin.identity = first.identity;
    twin.identity.words[5] += 1;
    CACHE_LIMIT.set(8 << 10);
    for file in [&mut *first, &mut *twin] {
        assert_eq!(check(&cache, file, program.sizes[0]), Err(End::Budget));
    }
    assert_eq!(twin.reads, first.reads);
}

#[test]
fn lowered_limit_is_met() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());

    for _ in 0..200 {
        misses(&cache, &mut libc.open(), &libc.sizes[..8]);
    }
    CACHE_LIMIT.set(cache.size().1 / 4);
    cache.trim();
    assert!((CACHE_LIMIT.get() / 2..=CACHE_LIMIT.get()).contains(&cache.size().1));
}

#[test]
fn each_allocation_may_fail() {
    let libc = Known::libc();
    let mut refused = 0;

    for failing in 1..=12 {
        let (cache, file) = (Cache::new().unwrap(), &mut libc.open());

        FAIL_AT.set(failing);
        for &place in &libc.sizes[..400] {
            refused += usize::from(
                check(&cache, file, place)
                    .inspect_err(|&end| assert_eq!(end, End::NoMemory))
                    .is_err(),
            );
        }
        assert_eq!(FAIL_AT.get(), 0, "allocation {failing} never came");
        misses(&cache, file, &libc.sizes[..400]);
        assert_eq!(misses(&cache, file, &libc.sizes[..400]), 0);
    }
    // Only the binary itself, and the buffer that it is parsed with, are needed for an answer.
    assert_eq!(refused, 2);
}

#[test]
fn file_too_large_to_index_is_scanned_once() {
    let program = "echo 'int main(void) { return 0; }' | gcc -xc -static -o $OUT -";
    let (program, cache) = (
        Known::new(&Elf::new(build("unindexed", program))),
        Cache::new().unwrap(),
    );
    let first = &mut program.open();
    let second = &mut program.reopen(first.identity);

    CACHE_LIMIT.set(8 << 10);
    for file in [&mut *first, &mut *second] {
        assert_eq!(check(&cache, file, program.sizes[0]), Err(End::Budget));
    }
    assert!(second.reads < first.reads / 5);

    CACHE_LIMIT.set(1 << 20);
    assert_eq!(check(&cache, second, program.sizes[0]), Ok(false));
}

#[test]
fn lookups_are_right_while_others_add_grow_and_evict() {
    let (libc, cache) = (Known::libc(), Cache::new().unwrap());
    let (identity, done) = (libc.open().identity, AtomicBool::new(false));

    let walker = || {
        let file = &mut libc.reopen(identity);

        (libc.sizes.iter())
            .filter(|&&place| !check(&cache, file, place).unwrap())
            .count()
    };

    std::thread::scope(|scope| {
        let walkers = [0, 1, 2].map(|_| scope.spawn(walker));

        scope.spawn(|| {
            while !done.load(Relaxed) {
                if cache.size().1 > 100 << 10 {
                    cache.reclaim(1);
                }
                std::thread::yield_now();
            }
        });
        let missed = walkers.map(|walker| walker.join());
        done.store(true, Relaxed);
        assert!(missed
            .into_iter()
            .all(|missed| missed.unwrap() < libc.sizes.len()));
    });
}

/// Compiles all of a file as the worker does.
fn compile_whole(cache: &Cache, file: &mut File<Bytes<'_>>) -> Result<bool, End> {
    let mut compilation = Compilation {
        cache,
        binary: &*load(cache, file)?,
        file,
        scratch: &mut Scratch::new(),
    };

    compilation.whole_file(|| true)
}

#[test]
fn speculative_work_evicts_only_unused_binaries_of_a_lower_priority() {
    let known = Known::libc();

    for (own, seconds, work, is_evicted) in [
        (Priority::UNWATCHED, 1, Priority::MISSED, false),
        (Priority::UNWATCHED, 2, Priority::MAPPED, true),
        (Priority::MAPPED, 29, Priority::MISSED, false),
        (Priority::MAPPED, 30, Priority::MAPPED, false),
        (Priority::MAPPED, 30, Priority::NEEDED, true),
        (Priority::NEEDED, 30, Priority::NEEDED, false),
        (Priority::NEEDED, 30, Priority::MISSED, true),
    ] {
        CACHE_LIMIT.set(16 << 20);
        let (cache, file) = (Cache::new().unwrap(), &mut known.open());

        check(&cache, file, known.sizes[0]).unwrap();
        load(&cache, file).unwrap().set_watch(own, true);
        (0..seconds).for_each(|_| cache.tick());
        CACHE_LIMIT.set(cache.size().1);
        assert_eq!(cache.has_free_room(0, work), is_evicted);
        assert_eq!(cache.size().0, usize::from(!is_evicted));
    }
}

#[test]
fn files_are_judged_by_how_they_were_compiled() {
    for (number, (flags, omits)) in (1..).zip([
        ("-O2 -fomit-frame-pointer", true),
        ("-O2 -fomit-frame-pointer -falign-functions=4096", true),
        ("-O2 -fno-omit-frame-pointer", false),
        ("-O0", false),
        ("-O2 -fno-asynchronous-unwind-tables -nostdlib", false),
    ]) {
        let source = "void out(char *); void a(void) { char b[9]; out(b); out(b); }\
                      void c(int n) { while (n--) a(); out(0); a(); out(0); }";
        let command = format!("echo '{source}' | gcc {flags} -fPIC -shared -xc -o $OUT -");
        let (bytes, cache) = (build("judged.so", &command), Cache::new().unwrap());
        let file = &mut File::new(Bytes(&bytes));

        assert_eq!(compile_whole(&cache, file), Ok(true));
        FRAMELESS.learn(number, &load(&cache, file).unwrap());
        assert_eq!(FRAMELESS.contains(number), omits, "{flags}");
    }
}

/// A library with this assembly as its code, and where its symbol `start` is in the file.
fn assembled(name: &str, flags: &str, code: &str) -> (Elf, u64) {
    let command =
        format!("echo '.text; start: {code}' | gcc -shared {flags} -xassembler -o $OUT -");
    let elf = Elf::new(build(name, &command));
    let start = elf.offset(elf.symbol("start"));

    (elf, start)
}

/// A function of three bytes, whose frame has 16 bytes at the second.
const SHORT: &str = ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; pop %rbx; \
                     .cfi_def_cfa_offset 8; ret; .cfi_endproc";

fn frame_size(rule: PackedRule) -> Option<i32> {
    Some(rule.unpack()?.row.cfa.offset)
}

#[test]
fn function_across_two_parts_is_compiled_in_both() {
    let code = format!(
        ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .skip {PART}; ret; .cfi_endproc; {SHORT}"
    );
    let (elf, start) = assembled("parts.so", "-nostdlib", &code);
    let places = [
        (1, 16),
        (PART - 1, 16),
        (PART, 16),
        (PART + 2, 8),
        (PART + 3, 16),
    ];
    let places = places.map(|(distance, size)| (start + distance, size));
    let (cache, file) = (
        Cache::new().unwrap(),
        &mut File::new(Bytes(&elf.image.bytes)),
    );

    assert_eq!(misses(&cache, file, &places), 4);
    assert_eq!(misses(&cache, file, &places), 0);

    elf.image.compile_whole();
    for (offset, size) in places {
        let rule = elf.image.look_up(offset, Position::Exact, WordSize::Eight);
        assert_eq!(frame_size(rule), Some(size as i32));
    }
}

#[test]
fn walk_starts_a_large_part_again_and_does_not_copy_it() {
    const FUNCTIONS: u64 = 150;
    let rows =
        ".rept 500; push %rbx; .cfi_def_cfa_offset 16; pop %rbx; .cfi_def_cfa_offset 8; .endr";
    let code = format!(".rept {FUNCTIONS}; .cfi_startproc; {rows}; ret; .cfi_endproc; .endr");
    let (elf, start) = assembled("dense.so", "-nostdlib", &code);
    let (cache, file) = (
        Cache::new().unwrap(),
        &mut File::new(Bytes(&elf.image.bytes)),
    );

    for function in 0..FUNCTIONS {
        let place = (start + 1001 * function + 1, 16);

        assert_eq!(misses(&cache, file, &[place; 2]), 1);
        assert!(cache.size().1 < 400 << 10);
    }
    // The worker has the time.
    assert!(elf.image.compile_whole() > 600_000);
}

#[test]
fn crowded_page_is_compiled_without_guessing() {
    let code = format!(".rept 40; {SHORT}; .endr; .rept 200; nop; .endr; ret");
    let (elf, start) = assembled("crowded.so", "-nostdlib", &code);
    let look_up =
        |distance| (elf.image).look_up(start + distance, Position::Exact, WordSize::Eight);

    for function in (0..24).step_by(2) {
        assert_eq!(look_up(3 * 39 + 1), PackedRule::NONE);
        elf.image
            .rule(start + 3 * function, Position::Exact)
            .unwrap();
    }
    assert_eq!(frame_size(look_up(3 * 39 + 1)), Some(16));
    assert_eq!(look_up(3 * 40 + 100), PackedRule::NONE);
}

#[test]
fn data_in_an_executable_segment_is_not_compiled_ahead() {
    let code = "call exit@plt; ret; .section .rodata; data: .rept 20000; push %rbx; ret; .endr";
    let flags = "-nostdlib -Wl,-z,noseparate-code,--no-ld-generated-unwind-info";
    let (elf, start) = assembled("mixed.so", flags, code);
    let has_rule =
        |offset| (elf.image).look_up(offset, Position::Exact, WordSize::Eight) != PackedRule::NONE;
    let data = elf.offset(elf.symbol("data")) + 10_000;

    assert!(elf.image.binary.code().contains(&data));
    assert!(elf.image.compile_whole() < 8192);
    assert!(has_rule(start + 5) && has_rule(elf.section_bytes(".plt").start as u64 + 16));
    assert!(!has_rule(data));
}

#[test]
fn searches_read_less_once_others_have_been_made() {
    let (python, cache) = (
        Known::new(&Elf::new(read("/usr/bin/python3"))),
        Cache::new().unwrap(),
    );
    let file = &mut python.open();
    let binary = load(&cache, file).unwrap();
    let reads = |scratch: &mut Scratch, &(offset, size): &(u64, i64)| {
        let source = &mut python.reopen(file.identity);
        let mut compiler = Compiler {
            tables: &binary.tables,
            index: &[],
            source,
        };
        let rule = compiler
            .rows(scratch, FileOffset(offset))
            .unwrap()
            .unwrap()
            .rule();

        assert!(frame_size(rule).is_none_or(|it| i64::from(it) == size));
        source.reads
    };
    let (places, warm) = (&python.sizes[..3000], &mut Scratch::new());
    let warm: usize = places.iter().map(|it| reads(warm, it)).sum();
    let cold: usize = places.iter().map(|it| reads(&mut Scratch::new(), it)).sum();

    assert!(warm < cold * 3 / 4, "{warm} reads against {cold}");
}
