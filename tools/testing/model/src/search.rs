// SPDX-License-Identifier: GPL-2.0

//! Visits every state that choices can lead to.
//!
//! Between the task's actions a state is a [`World`]. Inside an action it is also the local
//! variables of the running functions, which follow from all that they have read. An action is run
//! again for each sequence of choices, up to the first state that was seen before. States
//! are told apart by a 64-bit hash.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};

use foldhash::HashSet;

use crate::kernel;
use crate::world::{Scope, World};

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) states: usize,
    pub(crate) two_entries_pending: bool,
}

#[derive(Default)]
struct Search {
    scope: Option<Scope>,
    world: World,
    /// For each running function, outermost first, a hash of what it has read.
    frames: Vec<u64>,
    /// Each choice of this run, and how many there were to choose from.
    choices: Vec<(usize, usize)>,
    made: usize,
    /// Whether this run has come to a state that was seen before.
    repeating: bool,
    seen: HashSet<u64>,
    breach: Option<String>,
}

thread_local! {
    static SEARCH: RefCell<Search> = RefCell::default();
}

fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(crate) fn scope() -> Scope {
    SEARCH.with_borrow(|search| search.scope.expect("a search"))
}

pub(crate) fn world<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    SEARCH.with_borrow_mut(|search| visit(&mut search.world))
}

/// Tells that the running function has taken a step, and remembers `value`.
pub(crate) fn note(value: u8) {
    SEARCH.with_borrow_mut(|search| {
        let frame = search.frames.last_mut().expect("a frame");
        *frame =
            (frame.rotate_left(23) ^ (u64::from(value) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    });
}

/// Runs a function whose local variables end with it.
pub(crate) fn in_frame(function: impl FnOnce()) {
    SEARCH.with_borrow_mut(|search| search.frames.push(0));
    function();
    SEARCH.with_borrow_mut(|search| search.frames.pop());
}

/// Gives each number below `count` in one run or another. Always giving 0 must end the action.
pub(crate) fn choose(count: usize) -> usize {
    SEARCH.with_borrow_mut(|search| {
        if search.made == search.choices.len() {
            search.repeating =
                search.repeating || !search.seen.insert(hash((search.world, &search.frames)));
            if search.repeating {
                return 0;
            }
            search.choices.push((0, count));
        }
        search.made += 1;
        search.choices[search.made - 1].0
    })
}

/// Ends the search if the contract does not hold.
pub(crate) fn require(holds: bool, otherwise: &str) {
    if !holds {
        SEARCH.with_borrow_mut(|search| {
            let breach = format!("{otherwise}, in {:?}", search.world);
            search.breach.get_or_insert(breach);
        });
    }
}

impl Search {
    /// Moves on to the next sequence of choices, if there is one.
    fn backtrack(&mut self) -> bool {
        while let Some((choice, count)) = self.choices.pop() {
            if choice + 1 < count {
                self.choices.push((choice + 1, count));
                return true;
            }
        }
        false
    }
}

/// Searches all of `scope`, or up to the first breach of the contract. Once for each thread.
pub(crate) fn explore(scope: Scope) -> Result<Report, String> {
    let mut report = Report::default();
    let mut known = HashSet::from_iter([World::default()]);
    let mut waiting = vec![World::default()];

    SEARCH.with_borrow_mut(|search| search.scope = Some(scope));
    while let Some(start) = waiting.pop() {
        let owed = start.promises.iter().filter(|promise| promise.owed() != 0);
        report.two_entries_pending |= owed.count() == 2;

        loop {
            SEARCH.with_borrow_mut(|search| {
                (search.world, search.made, search.repeating) = (start, 0, false);
            });
            in_frame(kernel::act);
            let more = SEARCH.with_borrow_mut(|search| {
                if !search.repeating && known.insert(search.world) {
                    waiting.push(search.world);
                }
                report.states = search.seen.len();
                search.breach.take().map_or(Ok(search.backtrack()), Err)
            })?;
            if !more {
                break;
            }
        }
    }
    Ok(report)
}
