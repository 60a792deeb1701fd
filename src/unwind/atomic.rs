// SPDX-License-Identifier: GPL-2.0

//! Walks the current task in any context: it never sleeps, allocates or waits for a lock.
//!
//! It is the same walk as any other, with [`AtomicRules`].

use kernel::cpu::nr_cpu_ids;
use kernel::mm::MmWithUser;
use kernel::prelude::*;

use crate::stats::Counter;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::cpu::{self, Interrupted, ThisCpu};
use crate::sys::marks::Mark;
use crate::sys::sync::{BoxCell, Global};
use crate::sys::task::Current;
use crate::sys::{mm, user};
use crate::target::atomic::{AtomicRules, Miss};
use crate::target::budget::WaitPolicy;
use crate::target::process::Start;
use crate::target::recent::RecentTable;
use crate::unwind::options::Options;
use crate::unwind::trace::Stack;
use crate::unwind::walk::{Walk, Walked};
use crate::unwind::workspace::{Lease, Workspace};
use crate::walk::output::Outcome;
use crate::walk::trace::{End, Method};

/// How many walks can be under way on one CPU, each having interrupted the one before.
const LEVELS: usize = 3;
/// So many of them have recent rules. Deeper nesting is too rare to be worth their memory.
const FAST_LEVELS: usize = 2;

const NO_FRAMES: Walked = Walked {
    outcome: Outcome {
        len: 0,
        run_start: 0,
        run_method: Method::Registers,
        end: End::NoMemory,
    },
    misses: 0,
    has_used_up_budget: false,
};

/// One CPU's workspaces. A walk takes the first that is there, and puts it back.
#[repr(align(64))]
struct Levels {
    workspaces: [BoxCell<Workspace>; LEVELS],
    is_stocked: AtomicBool,
    /// Whether a walk has found it unstocked since the last try to stock it.
    has_asked: AtomicBool,
}

/// The workspaces of all CPUs. There are none while no tracer makes atomic walks.
pub(crate) struct Workspaces(KVVec<Levels>);

pub(crate) static WORKSPACES: Global<Workspaces> = Global::new();

impl Workspaces {
    pub(crate) fn new() -> Result<Self> {
        let mut all = KVVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;

        for _ in 0..nr_cpu_ids() {
            let levels = Levels {
                workspaces: [const { BoxCell::new() }; LEVELS],
                is_stocked: AtomicBool::new(false),
                has_asked: AtomicBool::new(false),
            };
            all.push(levels, GFP_KERNEL)?;
        }
        Ok(Self(all))
    }

    /// Gives workspaces to the online CPUs that have none. Sleeps, and is for one caller at a time.
    pub(crate) fn stock(&self) -> Result {
        for (number, levels) in (0..).zip(&self.0) {
            if levels.is_stocked.load(Relaxed) || !cpu::is_online(number) {
                continue;
            }
            levels.has_asked.store(false, Relaxed);
            let mut new = [const { None }; LEVELS];

            for (level, new) in new.iter_mut().enumerate() {
                let recent = match level < FAST_LEVELS {
                    true => RecentTable::fixed()?,
                    false => RecentTable::default(),
                };

                *new = Some(Workspace::for_atomic(recent)?);
            }
            for (cell, new) in levels.workspaces.iter().zip(new) {
                cell.swap(new);
            }
            levels.is_stocked.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether `cpu`, which has none, should wake the worker: other CPUs have some.
    ///
    /// It does so once, since waking the worker can be traced, and so cause the next walk.
    #[cold]
    pub(crate) fn should_ask(&self, cpu: &ThisCpu) -> bool {
        self.0.iter().any(|levels| levels.is_stocked.load(Relaxed))
            && (self.0.get(cpu.number() as usize))
                .is_some_and(|it| !it.has_asked.swap(true, Relaxed))
    }

    /// Frees all, once no walk is under way.
    pub(crate) fn clear(&self) {
        for levels in &self.0 {
            levels.is_stocked.store(false, Relaxed);
            (levels.workspaces.iter()).for_each(|cell| drop(cell.swap(None)));
        }
    }
}

/// Why there is no walk.
pub(crate) enum Refusal {
    /// The task's registers or page tables are being changed, or walks are nested too deep.
    Busy,
    /// This CPU has no workspaces.
    Unstocked,
}

/// Whether the saved registers are one state that the program was in.
#[inline(always)]
fn has_settled_registers(task: &Current, cpu: &ThisCpu) -> bool {
    let registers = task.registers();

    if task.is_marked(Mark::SIGNAL) || registers.are_in_sigreturn() {
        return false;
    }
    match cpu.interrupted() {
        Interrupted::NoKernelCode => true,
        Interrupted::NoWalk => false,
        Interrupted::Kernel if task.may_be_in_uprobe() => false,
        // `sigreturn` may forget its own number before it has restored the rest.
        Interrupted::Kernel => !(registers.look_restored() && task.entered_by_syscall()),
    }
}

/// Late in `execve` the registers are still the old program's, until the new one is started.
#[cold]
fn has_started_program(task: &Current) -> bool {
    task.mm().map(mm::initial_sp) == Some(task.registers().sp())
}

/// The task's address space, if a walk can start now.
#[inline(always)]
pub(super) fn walkable_mm<'a>(task: &'a Current, cpu: &ThisCpu) -> Option<&'a MmWithUser> {
    let mm = task.mm()?;

    (has_settled_registers(task, cpu)
        && user::is_reachable()
        && (!task.is_marked(Mark::EXEC) || has_started_program(task)))
    .then_some(mm)
}

/// Walks from the task's registers, or from the return address and the pointers in `from`.
///
/// Gives what `read` makes of the stack, and the first rule that should be compiled.
#[inline(always)]
pub(crate) fn walk<T>(
    task: &Current,
    cpu: &ThisCpu,
    from: Option<&[u64; 3]>,
    options: &Options,
    read: impl FnOnce(&Stack) -> T,
) -> Result<(T, Option<Miss>), Refusal> {
    let levels = (WORKSPACES.get().0.get(cpu.number() as usize))
        .filter(|levels| levels.is_stocked.load(Relaxed))
        .ok_or(Refusal::Unstocked)?;
    let mm = walkable_mm(task, cpu).ok_or(Refusal::Busy)?;
    let (cell, workspace) = (levels.workspaces.iter())
        .find_map(|cell| Some((cell, cell.swap(None)?)))
        .ok_or(Refusal::Busy)?;
    let (stack, miss) = walk_in(workspace, Reuse::Atomic, (task, mm), from, options);
    let result = read(&stack);

    // The cell is empty, so this drops nothing.
    cell.swap(stack.into_workspace());
    Ok((result, miss))
}

/// Which walks may have a workspace next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    Atomic,
    /// One that can wait must not take over what was read without a lock.
    Any,
}

/// As [`walk`], in a workspace from [`Workspace::for_atomic`]. `mm` is from [`walkable_mm`].
#[inline(always)]
pub(super) fn walk_in(
    mut workspace: KBox<Workspace>,
    reuse: Reuse,
    (task, mm): (&Current, &MmWithUser),
    from: Option<&[u64; 3]>,
    options: &Options,
) -> (Stack, Option<Miss>) {
    let mut wanted = options.wanted();
    let deepest = workspace.room.addresses.len();
    wanted.depth = wanted.depth.min(deepest);
    // A walk in a borrowed workspace starts cold, so it may do the work of the deepest.
    let depth = if reuse == Reuse::Any {
        deepest
    } else {
        wanted.depth
    };
    let mut rules = AtomicRules::new(depth);
    let walk = Walk {
        start: Start::new(**task, task.registers(), from),
        mm,
        wanted,
        policy: WaitPolicy::Atomic,
    };
    let Walked {
        mut outcome,
        misses,
        has_used_up_budget,
    } = (walk.run_in(&mut workspace.room, &mut rules, depth)).unwrap_or(NO_FRAMES);

    // A frame pointer may have skipped frames, so such a stack is not called whole.
    let has_guessed = has_used_up_budget || rules.has_missed;
    if has_guessed {
        outcome.end = if has_used_up_budget {
            End::Budget
        } else {
            End::WouldWait
        };
    }
    Counter::atomic_ends(outcome.end).add(1);
    (workspace.room.spaces).leave_atomic(has_guessed || reuse == Reuse::Any);

    let stack = Stack::new(
        Lease(Some(workspace)),
        outcome,
        misses,
        wanted.stack_pointers,
    );
    (stack, rules.first_miss)
}
