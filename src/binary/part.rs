// SPDX-License-Identifier: GPL-2.0

//! The compiled rules of one part of a file's code: an array of words that is only ever added to.
//!
//! ```text
//! | directory | buckets | leaves, pieces and points -->     free     <-- rules |
//! ```
//!
//! The *directory* has a link for every 32 pages of code, to a *leaf*. That has two links for each
//! page. One leads to a list of *pieces*: the sorted rows of a function, or of many, as far as they
//! lie in the page. The other leads to chains of *points*, the rules that hold for one frame address
//! alone. A link is the index of a word, and zero is none.
//!
//! A row is one word: where in the page it starts, the low bits of its frame's size, and the number
//! of a rule that has all else. Rules are stored once, and *buckets* find them again.
//!
//! # Concurrency
//!
//! Lookups run in any context, and there is one writer at a time. It fills new words first and then
//! publishes them with one release store, of a link or of a piece's extent, which lookups acquire.
//! No word that a lookup can reach changes otherwise. Every link points to an older word than the
//! one it is in, or to a leaf or a head, so no list has a loop.
//!
//! # Speculation
//!
//! A process chooses the offset that is looked up, and its file chooses the links and the rows. So
//! lookups reach the words only through [`nospec`], and cannot leave the part even in speculation.

use core::ops::Range;

use crate::binary::quota::Charge;
use crate::sys::alloc::{self, AllocError, Array};
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::nospec;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::{PackedRow, Rows};
use crate::walk::source::FileOffset;

const WORD_BYTES: usize = size_of::<u32>();
const PAGE_BITS: u32 = 12;
/// The code of one list of pieces. It need not be the machine's page.
pub const PAGE: u64 = 1 << PAGE_BITS;
const IN_PAGE: u32 = (1 << PAGE_BITS) - 1;
const PAGES_A_LEAF: usize = 32;
/// The most code that one part is for.
pub const PART: u64 = 4 << 20;

const BUCKETS: usize = 128;
/// The directory and the buckets.
const HEAD: usize = DIRECTORY + BUCKETS;
const DIRECTORY: usize = (PART / PAGE) as usize / PAGES_A_LEAF;
/// How many rules of a bucket are compared. Past that, a rule is stored again.
const MAX_BUCKET_LEN: usize = 16;
/// A rule's two halves, and the number of the next in its bucket.
const RULE_WORDS: usize = 3;

/// A link, and an extent: the number of rows above the offset of the last byte that they cover.
const PIECE_HEAD: usize = 2;
/// A page with so many pieces is crowded. Compiling it whole puts one piece before them all.
const CROWDED: usize = 12;
/// A page with so many pieces drops them when it gets another, which bounds a lookup.
const MAX_PIECES: usize = 24;

const POINT_CHAINS: usize = 32;
const MAX_CHAIN_LEN: usize = 48;

// The fields of a row, from the top: 12 bits of offset, 6 of frame size, and 14 of rule number.
const OFFSET_SHIFT: u32 = 20;
const SIZE_SHIFT: u32 = 14;
const NUMBER_MASK: u32 = (1 << SIZE_SHIFT) - 1;
/// The bits of a packed rule that the row holds. They are all that a push or a pop changes.
const SIZE_BITS: u64 = 0x3f << SIZE_BITS_SHIFT;
const SIZE_BITS_SHIFT: u32 = PackedRule::OFFSET_SHIFT + 3;

// A long rule has no use for most bits, so they hold a digest of its words, and their number.
const DIGEST_SHIFT: u32 = 8;
const LONG_LEN_SHIFT: u32 = SIZE_BITS_SHIFT + 6;

/// The part has no room for what was to be added. A part of that may be in.
#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// The compiled rules of up to [`PART`] bytes of code.
pub struct Part {
    words: Array<AtomicU32>,
    /// The offset of the first page.
    start: u64,
    /// The word size that the rows hold for. Points have their own.
    word: WordSize,
    /// How many words are in use from the front. Only the writer reads this and `rules`.
    used: AtomicU32,
    /// How many rules' words are in use from the back. The first rule's number is 1.
    rules: AtomicU32,
    /// Counts its memory until it is freed.
    pub(super) charge: Option<Charge>,
}

/// The word for a row that starts at `in_page`, without its rule's number. `size` has only
/// [`SIZE_BITS`].
fn row_word(in_page: u32, size: u64) -> u32 {
    (in_page << OFFSET_SHIFT) | (size >> (SIZE_BITS_SHIFT - SIZE_SHIFT)) as u32
}

/// A point's key in its chain. It takes the place of a row's offset.
fn point_key(in_page: u32, position: Position, word: WordSize) -> u32 {
    (((in_page as usize / POINT_CHAINS) as u32) << 3)
        | ((position as u32) << 1)
        | u32::from(word == WordSize::Four)
}

impl Part {
    /// The size that a part starts with.
    pub const MIN_BYTES: usize = 2048;

    /// An empty part for the code from the page of `start` on. It has at least [`Part::MIN_BYTES`].
    pub fn new(
        start: u64,
        word: WordSize,
        bytes: usize,
        may_sleep: bool,
    ) -> Result<Self, AllocError> {
        Ok(Self {
            words: alloc::zeroed_words(bytes / WORD_BYTES, may_sleep)?,
            start: start & !(PAGE - 1),
            word,
            used: AtomicU32::new(HEAD as u32),
            rules: AtomicU32::new(0),
            charge: None,
        })
    }

    /// The memory that the words take.
    pub fn bytes(&self) -> usize {
        self.words.len().wrapping_mul(WORD_BYTES)
    }

    /// How much of that is in use.
    pub fn used_bytes(&self) -> usize {
        (self.words.len().wrapping_sub(self.free_words())).wrapping_mul(WORD_BYTES)
    }

    /// Whether more room would let it take more. It can also run out of numbers for rules.
    pub fn can_grow(&self) -> bool {
        self.rules.load(Relaxed) < NUMBER_MASK / 8 * 7
    }

    /// Copies `other` into this part, which is empty, is for the same code, and is large enough.
    pub fn copy_from(&mut self, other: &Self) {
        let (used, rules) = (other.used.load(Relaxed), other.rules.load(Relaxed));
        let rules_at = other.words().rule_at(rules);
        let front = other.words.get(..used as usize).unwrap_or_default();
        let back = other.words.get(rules_at..).unwrap_or_default();

        for (at, words) in [(0, front), (self.words().rule_at(rules), back)] {
            for (to, from) in (self.words.get_mut(at..).unwrap_or_default().iter_mut()).zip(words) {
                *to.get_mut() = from.load(Relaxed);
            }
        }
        (*self.used.get_mut(), *self.rules.get_mut()) = (used, rules);
    }

    /// The rule for the frame whose address is at `offset`, or [`PackedRule::NONE`].
    ///
    /// A long rule is copied to `long`, if that is given.
    #[inline(always)]
    pub fn look_up(
        &self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: Option<&mut LongRule>,
    ) -> PackedRule {
        let words = self.words();
        let Some((links, in_page)) = self.page(words, offset.0.wrapping_sub(position.lookback()))
        else {
            return PackedRule::NONE;
        };
        let row = (word == self.word).then(|| words.row(links, in_page));
        let mut row = row.flatten().unwrap_or(0);
        let mut rule = words.rule(row);

        if !rule.holds_at(position) || rule == PackedRule::FRAMED {
            let coarse = if rule == PackedRule::FRAMED { row } else { 0 };

            row = words
                .point(links, in_page, position, word)
                .unwrap_or(coarse);
            rule = words.rule(row);
        }
        if let (Some(long), Kind::Long) = (long, rule.kind()) {
            words.copy_long(rule, row & NUMBER_MASK, long);
        }
        rule
    }

    /// Whether a row covers the byte at `offset`, be it one that has no rule.
    pub fn covers(&self, offset: u64) -> bool {
        let words = self.words();

        (self.page(words, offset)).is_some_and(|(links, at)| words.row(links, at).is_some())
    }

    /// Calls `visit` with each rule of the page that holds `offset`, and the bytes that it covers.
    pub fn for_each_row(&self, offset: u64, mut visit: impl FnMut(PackedRule, u32)) {
        let words = self.words();
        let pieces =
            (self.page(words, offset).into_iter()).flat_map(|(links, _)| words.list(links));

        for piece in pieces {
            let [_, extent, rows @ ..] = nospec::tail(words.0, piece) else {
                return;
            };
            let extent = extent.load(Acquire);
            let mut end = (extent & IN_PAGE).wrapping_add(1);

            for row in nospec::head(rows, (extent >> PAGE_BITS) as usize)
                .iter()
                .rev()
            {
                let row = row.load(Relaxed);

                visit(words.rule(row), end.saturating_sub(row >> OFFSET_SHIFT));
                end = row >> OFFSET_SHIFT;
            }
        }
    }

    fn words(&self) -> Words<'_> {
        Words(&self.words)
    }

    /// Where the directory has the byte at `offset`, how far into the leaf its page is, and how far
    /// into the page it is.
    fn place(&self, offset: u64) -> Option<(usize, usize, u32)> {
        let distance = Some(offset.wrapping_sub(self.start)).filter(|&it| it < PART)?;
        let page = (distance >> PAGE_BITS) as usize;

        Some((
            page / PAGES_A_LEAF,
            (page % PAGES_A_LEAF) << 1,
            (distance % PAGE) as u32,
        ))
    }

    /// The two links of the page that holds `offset`, and how far into the page that is.
    fn page(&self, words: Words<'_>, offset: u64) -> Option<(usize, u32)> {
        let (directory, in_leaf, in_page) = self.place(offset)?;

        Some((words.follow(directory)?.wrapping_add(in_leaf), in_page))
    }
}

/// A table's words, for reading.
#[derive(Clone, Copy)]
struct Words<'a>(&'a [AtomicU32]);

impl<'a> Words<'a> {
    /// The word at `index`, which is valid unless the processor is speculating.
    fn at(self, index: usize) -> Option<&'a AtomicU32> {
        nospec::chunk(self.0, index).map(|[word]| word)
    }

    /// Where the link at `index` leads.
    fn follow(self, index: usize) -> Option<usize> {
        Some(self.at(index)?.load(Acquire) as usize).filter(|&to| to != 0)
    }

    /// The row that covers a byte of the page whose links are at `links`.
    #[inline(always)]
    fn row(self, links: usize, in_page: u32) -> Option<u32> {
        let highest = (in_page << OFFSET_SHIFT) | ((1 << OFFSET_SHIFT) - 1);
        let mut piece = self.follow(links)?;

        loop {
            let [next, extent, first] = nospec::chunk(self.0, piece)?;
            let extent = extent.load(Acquire);

            if in_page <= extent & IN_PAGE && first.load(Relaxed) <= highest {
                let start = piece.wrapping_add(PIECE_HEAD);
                let rows =
                    nospec::head(nospec::tail(self.0, start), (extent >> PAGE_BITS) as usize);
                let before = rows.partition_point(|row| row.load(Relaxed) <= highest);

                return Some(
                    self.at(start.wrapping_add(before).wrapping_sub(1))?
                        .load(Relaxed),
                );
            }
            piece = Some(next.load(Relaxed) as usize).filter(|&next| next != 0)?;
        }
    }

    /// The entries of the list that the link at `head` leads to. Each starts with its own link.
    fn list(self, head: usize) -> impl Iterator<Item = usize> + 'a {
        core::iter::successors(self.follow(head), move |&entry| self.follow(entry))
    }

    #[inline(never)]
    fn point(self, links: usize, in_page: u32, position: Position, word: WordSize) -> Option<u32> {
        let chain = self
            .follow(links.wrapping_add(1))?
            .wrapping_add(in_page as usize % POINT_CHAINS);
        let key = point_key(in_page, position, word);

        (self
            .list(chain)
            .filter_map(|point| self.at(point.wrapping_add(1))))
        .map(|row| row.load(Relaxed))
        .find(|row| row >> OFFSET_SHIFT == key)
    }

    /// The index of the first word of the rule with this number. Number zero's lies past the end.
    fn rule_at(self, number: u32) -> usize {
        self.0
            .len()
            .wrapping_sub((number as usize).wrapping_mul(RULE_WORDS))
    }

    /// The bits of the rule with this number, and the number of the next in its bucket.
    fn stored(self, number: u32) -> Option<(u64, &'a AtomicU32)> {
        let number = Some(number).filter(|&it| it != 0)?;
        let [low, high, next] = nospec::chunk(self.0, self.rule_at(number))?;

        Some((
            u64::from(low.load(Relaxed)) | (u64::from(high.load(Relaxed)) << 32),
            next,
        ))
    }

    /// The word that has the number of the first rule in the bucket for these bits.
    fn bucket(self, bits: u64) -> Option<&'a AtomicU32> {
        let hash =
            bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> const { u64::BITS - BUCKETS.ilog2() };

        (self.0.first_chunk::<HEAD>()?).get(DIRECTORY.wrapping_add(hash as usize))
    }

    /// The number of the first rule that has these bits, and that `is_same` agrees with.
    fn in_bucket(self, bits: u64, is_same: impl Fn(u32) -> bool) -> Option<u32> {
        let mut number = self.bucket(bits)?.load(Relaxed);

        for _ in 0..MAX_BUCKET_LEN {
            let (stored, next) = self.stored(number)?;

            if stored == bits && is_same(number) {
                return Some(number);
            }
            number = next.load(Relaxed);
        }
        None
    }

    /// A row's rule. Row zero has [`PackedRule::NONE`].
    #[inline(always)]
    fn rule(self, row: u32) -> PackedRule {
        let size = (u64::from(row >> SIZE_SHIFT) << SIZE_BITS_SHIFT) & SIZE_BITS;

        (self.stored(row & NUMBER_MASK))
            .map_or(PackedRule::NONE, |(bits, _)| PackedRule(bits | size))
    }

    #[inline(never)]
    fn copy_long(self, rule: PackedRule, number: u32, long: &mut LongRule) {
        long.clear();
        // The words came from a `LongRule`, so they fit.
        let _ =
            (self.long_words(rule, number).iter()).try_for_each(|it| long.push(it.load(Relaxed)));
    }

    /// The words of a long rule, which lie just before it.
    fn long_words(self, rule: PackedRule, number: u32) -> &'a [AtomicU32] {
        let end = self.rule_at(number);
        let start = end.wrapping_sub((rule.0 >> LONG_LEN_SHIFT) as usize);

        nospec::tail(nospec::head(self.0, end), start)
    }
}

/// The methods of the writer.
impl Part {
    fn free_words(&self) -> usize {
        (self.words().rule_at(self.rules.load(Relaxed)))
            .wrapping_sub(self.used.load(Relaxed) as usize)
    }

    fn word(&self, index: usize) -> Result<&AtomicU32, Full> {
        self.words().at(index).ok_or(Full)
    }

    /// Sets aside `len` words at the front, and gives the first one's index.
    fn take(&self, len: usize) -> Result<usize, Full> {
        let first = self.used.load(Relaxed);

        if len > self.free_words() {
            return Err(Full);
        }
        self.used.store(first.wrapping_add(len as u32), Relaxed);
        Ok(first as usize)
    }

    /// Follows the link at `index`. If it is zero, first points it at `len` new words of zeros.
    fn follow_or_add(&self, index: usize, len: usize) -> Result<usize, Full> {
        if let Some(links) = self.words().follow(index) {
            return Ok(links);
        }
        // Words that were never taken are still zero.
        let links = self.take(len)?;
        self.word(index)?.store(links as u32, Release);
        Ok(links)
    }

    /// As [`Part::page`], but adds the leaf if need be.
    fn page_or_add(&self, offset: u64) -> Result<Option<(usize, u32)>, Full> {
        let Some((directory, in_leaf, in_page)) = self.place(offset) else {
            return Ok(None);
        };
        let leaf = self.follow_or_add(directory, 2 * PAGES_A_LEAF)?;

        Ok(Some((leaf.wrapping_add(in_leaf), in_page)))
    }

    /// The number of the rule with these bits, which is stored if it is new.
    fn number(&self, words: Words<'_>, bits: u64, long: &LongRule) -> Result<u32, Full> {
        // A long rule is never found here, because its stored bits include its length.
        (words.in_bucket(bits, |_| true)).map_or_else(|| self.new_number(bits, long), Ok)
    }

    #[cold]
    #[inline(never)]
    fn new_number(&self, marks: u64, long: &LongRule) -> Result<u32, Full> {
        match PackedRule(marks).kind() {
            Kind::None => return Ok(0),
            Kind::Long => {}
            _ => return self.add_rule(marks, 0),
        }
        let digest = (long.words()).fold(0u32, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9));
        let len = long.words().len();
        let bits =
            marks | (u64::from(digest >> 8) << DIGEST_SHIFT) | ((len as u64) << LONG_LEN_SHIFT);
        let words = |number| self.words().long_words(PackedRule(bits), number).iter();

        if let Some(number) = self.words().in_bucket(bits, |it| {
            words(it).map(|w| w.load(Relaxed)).eq(long.words())
        }) {
            return Ok(number);
        }
        let number = self.add_rule(bits, len)?;
        words(number)
            .zip(long.words())
            .for_each(|(to, word)| to.store(word, Relaxed));
        Ok(number)
    }

    /// Stores a rule, with room for `long_len` words before it.
    fn add_rule(&self, bits: u64, long_len: usize) -> Result<u32, Full> {
        let number = self.rules.load(Relaxed).wrapping_add(1);
        let extra = long_len.div_ceil(RULE_WORDS);
        let (bucket, at) = (
            self.words().bucket(bits).ok_or(Full)?,
            self.words().rule_at(number),
        );

        if number > NUMBER_MASK || extra >= self.free_words() / RULE_WORDS {
            return Err(Full);
        }
        for (index, word) in (at..).zip([bits as u32, (bits >> 32) as u32, bucket.load(Relaxed)]) {
            self.word(index)?.store(word, Relaxed);
        }
        bucket.store(number, Relaxed);
        self.rules.store(number.wrapping_add(extra as u32), Relaxed);
        Ok(number)
    }

    /// Adds those of `rows` that cover `code`, which is given as offsets in the file. What lies
    /// outside this part is left out.
    #[inline(never)]
    pub fn add_rows(&self, rows: &Rows, code: &Range<u64>) -> Result<(), Full> {
        let mut at = code.start.max(self.start);
        let mut left = rows.from(at.wrapping_sub(rows.to_offset));

        while at < code.end {
            let Some((links, first)) = self.page_or_add(at)? else {
                break;
            };
            let len = code
                .end
                .wrapping_sub(at)
                .min(PAGE.wrapping_sub(first.into()));
            let start = at.wrapping_sub(rows.to_offset);
            let end = start.wrapping_add(len);
            let count = match left {
                [.., last] if last.start < end => left.len(),
                _ => left.partition_point(|row| row.start < end),
            };
            let (now, later) = left.split_at_checked(count).ok_or(Full)?;
            let in_page = first..first.wrapping_add(len as u32);

            self.add_piece(links, in_page, (now, start), &rows.long)?;
            // The last row goes on in the next page, unless another starts right there.
            left = match later {
                [next, ..] if next.start == end => later,
                _ => left.get(count.wrapping_sub(1)..).unwrap_or_default(),
            };
            at = at.wrapping_add(len);
        }
        Ok(())
    }

    /// Adds `rows` for the bytes `in_page` of the page with these `links`. The first of those bytes
    /// has the address `start`.
    #[inline(always)]
    fn add_piece(
        &self,
        links: usize,
        in_page: Range<u32>,
        (rows, start): (&[PackedRow], u64),
        long: &LongRule,
    ) -> Result<(), Full> {
        let (words, link) = (self.words(), self.word(links)?);
        let newest = link.load(Relaxed);
        let [_, extent] = nospec::chunk(words.0, newest as usize).ok_or(Full)?;
        let (old, count) = (extent.load(Relaxed), (rows.len() as u32) << PAGE_BITS);
        let last = in_page.end.wrapping_sub(1);

        // Rows that go on from the newest piece, in the code and in the words, become part of it.
        let extends = newest != 0
            && (old & IN_PAGE).wrapping_add(1) == in_page.start
            && (newest.wrapping_add(PIECE_HEAD as u32)).wrapping_add(old >> PAGE_BITS)
                == self.used.load(Relaxed);
        let head_len = if extends { 0 } else { PIECE_HEAD };
        let piece = self.take(rows.len().wrapping_add(head_len))?;
        let (head, out) = nospec::tail(words.0, piece)
            .split_at_checked(head_len)
            .ok_or(Full)?;

        self.write_rows(out, rows, start.wrapping_sub(in_page.start.into()), long)?;
        // The first row may have started before the piece.
        let (Some(first), [_, ..]) = (out.first(), rows) else {
            return Ok(());
        };
        first.store(
            (in_page.start << OFFSET_SHIFT) | (first.load(Relaxed) % (1 << OFFSET_SHIFT)),
            Relaxed,
        );

        if let [next, extent] = head {
            next.store(
                if newest == 0 || self.has_pieces(links, MAX_PIECES) {
                    0
                } else {
                    newest
                },
                Relaxed,
            );
            extent.store(count | last, Relaxed);
            link.store(piece as u32, Release);
        } else {
            extent.store((old & !IN_PAGE).wrapping_add(count) | last, Release);
        }
        Ok(())
    }

    /// Fills the first words of `out` with `rows`, of the page at the address `page`.
    #[inline(never)]
    fn write_rows(
        &self,
        out: &[AtomicU32],
        rows: &[PackedRow],
        page: u64,
        long: &LongRule,
    ) -> Result<(), Full> {
        let (words, mut bits) = (self.words(), PackedRule::NONE.0);
        // `rest` makes a row's offset relative to the page, and adds the number of its rule.
        let to_page = row_word((page as u32).wrapping_neg(), 0);
        let mut rest = to_page;

        for (word, row) in out.iter().zip(rows) {
            let mut size = row.rule.0 ^ bits;

            if size & !SIZE_BITS != 0 {
                (bits, size) = (row.rule.0 & !SIZE_BITS, row.rule.0 & SIZE_BITS);
                rest = to_page | self.number(words, bits, long)?;
            }
            word.store(row_word(row.start as u32, size).wrapping_add(rest), Relaxed);
        }
        Ok(())
    }

    /// Whether the page with these `links` has at least `count` pieces.
    fn has_pieces(&self, links: usize, count: usize) -> bool {
        self.words()
            .list(links)
            .nth(count.wrapping_sub(1))
            .is_some()
    }

    /// Adds the rule that holds for the frame whose address is at `offset`, and for no other.
    pub fn add_point(
        &self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        (rule, long): (PackedRule, &LongRule),
    ) -> Result<(), Full> {
        let Some((links, in_page)) =
            self.page_or_add(offset.0.wrapping_sub(position.lookback()))?
        else {
            return Ok(());
        };
        let chains = self.follow_or_add(links.wrapping_add(1), POINT_CHAINS)?;
        let chain = chains.wrapping_add(in_page as usize % POINT_CHAINS);
        if self.words().list(chain).nth(MAX_CHAIN_LEN - 1).is_some() {
            return Ok(());
        }

        let number = self.number(self.words(), rule.0 & !SIZE_BITS, long)?;
        let row = row_word(point_key(in_page, position, word), rule.0 & SIZE_BITS) | number;
        let point = self.take(2)?;

        self.word(point)?
            .store(self.word(chain)?.load(Relaxed), Relaxed);
        self.word(point.wrapping_add(1))?.store(row, Relaxed);
        self.word(chain)?.store(point as u32, Release);
        Ok(())
    }

    /// Whether the page that holds `offset` has so many pieces that lookups in it are slow.
    pub fn is_crowded(&self, offset: u64) -> bool {
        (self.page(self.words(), offset)).is_some_and(|(links, _)| self.has_pieces(links, CROWDED))
    }
}
