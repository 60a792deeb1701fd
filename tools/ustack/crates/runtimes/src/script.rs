// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A script's frames, and their places among the native ones.
//!
//! One native frame of the evaluator runs any number of the script's. The runtime keeps something
//! in that native frame, the marker, so its address tells which frame it is. Counting the
//! evaluator's frames would not: one may have no script's frame yet, and a compiler may split it.

use std::borrow::Cow;
use std::sync::Arc;

use ustack_probes::{End, Frame, UserStack};
use ustack_process::MappedFile;
use ustack_profile::{Language, ScriptFunction};
use ustack_symbols::{Code, PlaceId, Places};

/// The name of a function that its runtime had freed before the tool could read the real one.
pub const UNLOADED: &str = "[unloaded method]";

/// A function as its runtime has compiled it.
pub struct Routine {
    /// `None` for one that the runtime has made for itself, and does not show either.
    pub function: Option<Arc<ScriptFunction>>,
    /// Each line and the position at which it begins, by position. Line 0 is none.
    pub lines: Box<[(u32, u32)]>,
}

impl Routine {
    pub fn call(&self, position: u32) -> Option<Step> {
        let begun = self.lines.partition_point(|&(start, _)| start <= position);

        Some(Step::Call {
            function: self.function.clone()?,
            line: self.lines[..begun].last().map_or(0, |&(_, line)| line),
            guessed: false,
        })
    }

    /// About how much memory it takes, in a table.
    pub fn bytes(&self) -> usize {
        let function = self.function.as_ref();

        256 + size_of_val(&*self.lines) + function.map_or(0, |it| it.name.len() + it.file.len())
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Call {
        function: Arc<ScriptFunction>,
        line: u32,
        guessed: bool,
    },
    /// Ends the calls that one native frame runs. If `is_cut`, it runs more than were read.
    Marker { address: u64, is_cut: bool },
    /// Ends the calls that the frame with this index is in, which is one of generated code.
    Frame(usize),
}

impl Step {
    /// Whether both are in the same function, on whatever line.
    pub fn is_same_frame(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call { function: a, .. }, Self::Call { function: b, .. }) => a == b,
            (Self::Marker { address: a, .. }, Self::Marker { address: b, .. }) => a == b,
            _ => false,
        }
    }
}

/// Why a stack lacks its script's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    Torn,
    TooEarly,
    NameLost,
    NoAnswer,
    Gone,
}

impl Unread {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Torn => "structures torn or unreadable",
            Self::TooEarly => "runtime not yet recognised",
            Self::NameLost => "buffer full",
            Self::Gone => "process gone before its names were read",
            Self::NoAnswer => "memory did not answer in time",
        }
    }
}

/// What comes with the native frames of a thread that has a runtime.
#[derive(Clone, Debug)]
pub struct Script {
    pub(super) language: &'static Language,
    /// The stack pointer of each native frame, if there are markers to be placed by them.
    pub(super) pointers: Vec<u64>,
    /// Innermost first, but one thread can have several such lists, in any order.
    pub(super) steps: Result<Vec<Step>, Unread>,
}

/// A user stack, with what its runtime says of it if it has one.
pub struct Stack<'a> {
    pub frames: Cow<'a, [Frame]>,
    pub end: End,
    pub(crate) script: Option<Script>,
}

impl<'a> Stack<'a> {
    pub(crate) fn native(frames: impl Into<Cow<'a, [Frame]>>, end: End) -> Self {
        Self {
            frames: frames.into(),
            end,
            script: None,
        }
    }
}

impl From<UserStack> for Stack<'_> {
    fn from(UserStack { frames, end }: UserStack) -> Self {
        Self::native(frames, end)
    }
}

/// The places of a stack's native frames and of its script's, innermost first.
pub struct Woven {
    pub places: Vec<PlaceId>,
    pub end: End,
    /// The native frame that each place is in. It is empty if each has a frame of its own.
    frames: Vec<usize>,
}

impl Woven {
    pub(crate) fn native(places: Vec<PlaceId>, end: End) -> Self {
        Self {
            places,
            end,
            frames: Vec::new(),
        }
    }

    /// The index of the native frame that the place with this `index` is in.
    pub fn frame_of(&self, index: usize) -> usize {
        self.frames.get(index).copied().unwrap_or(index)
    }
}

/// The calls that one native frame runs.
struct Run<'a> {
    frame: usize,
    calls: &'a [Step],
    is_cut: bool,
}

impl Script {
    /// By frame. `is_runtime` tells whether a frame is in the runtime's file.
    fn runs(&self, end: End, is_runtime: impl Fn(usize) -> bool) -> Result<Vec<Run<'_>>, Unread> {
        let steps = self.steps.as_ref().map_err(|why| *why)?;
        let (mut runs, mut marked) = (Vec::new(), Vec::new());
        for run in steps.split_inclusive(|step| !matches!(step, Step::Call { .. })) {
            match run {
                [calls @ .., Step::Frame(frame)] => runs.push(Run {
                    frame: *frame,
                    calls,
                    is_cut: false,
                }),
                [calls @ .., Step::Marker { address, is_cut }] => {
                    marked.push((*address, calls, *is_cut));
                }
                _ => return Err(Unread::Torn),
            }
        }
        marked.sort_unstable_by_key(|&(address, ..)| address);

        let mut frames = self.pointers.windows(2).enumerate();
        for (address, calls, is_cut) in marked {
            let encloses = |pair: &[u64]| (pair[0]..pair[1]).contains(&address);
            let is_beyond = self.pointers.last().is_none_or(|&last| last <= address);

            match frames.find(|&(frame, pair)| encloses(pair) && is_runtime(frame)) {
                Some((frame, _)) => runs.push(Run {
                    frame,
                    calls,
                    is_cut,
                }),
                None if is_beyond && end != End::OUTERMOST => break,
                None => return Err(Unread::Torn),
            }
        }
        Ok(runs)
    }

    /// Whether any of its functions is [`UNLOADED`].
    pub(super) fn has_unloaded(&self) -> bool {
        let mut steps = self.steps.iter().flatten();

        steps.any(|step| matches!(step, Step::Call { function, .. } if function.name == UNLOADED))
    }

    /// Whether each marker lies in a frame that `is_evaluator`.
    pub(super) fn check(
        &self,
        end: End,
        is_evaluator: impl Fn(usize) -> bool,
    ) -> Result<(), Unread> {
        self.runs(end, is_evaluator).map(drop)
    }

    /// Replaces the evaluator's frames among `ids`, which are the places of the native frames.
    ///
    /// It is an error to find no call if `expects_calls`.
    pub(super) fn weave(
        &self,
        places: &mut Places,
        ids: &[PlaceId],
        end: End,
        expects_calls: bool,
        holds_runtime: impl Fn(&Arc<MappedFile>) -> bool,
    ) -> Result<Woven, Unread> {
        let is_runtime = |frame| match ids.get(frame).map(|&id| &places[id].code) {
            Some(Code::File(file)) => holds_runtime(file),
            _ => false,
        };
        let runs = self.runs(end, is_runtime)?;
        if runs.is_empty() && expects_calls && end == End::OUTERMOST {
            return Err(Unread::Torn);
        }

        let most = ids.len() + runs.iter().map(|run| run.calls.len()).sum::<usize>();
        let mut woven = Woven {
            places: Vec::with_capacity(most),
            end,
            frames: Vec::with_capacity(most),
        };
        let mut runs = runs.into_iter().peekable();
        for (frame, &native) in ids.iter().enumerate() {
            let run = runs.next_if(|run| run.frame == frame);
            let (calls, is_cut) = run.map_or((&[][..], false), |run| (run.calls, run.is_cut));
            // A marker proves its frame, but the calls in generated code are as sure as their frame.
            let is_in_guess = self.pointers.is_empty() && places[native].guessed;

            for call in calls {
                if let Step::Call {
                    function,
                    line,
                    guessed,
                } = call
                {
                    let place = places.add_line(function, *line, *guessed || is_in_guess);
                    woven.places.push(place);
                }
            }
            if calls.is_empty() && !is_cut {
                woven.places.push(native);
            }
            woven.frames.resize(woven.places.len(), frame);
            if is_cut {
                woven.end = End::DEPTH;
                break;
            }
        }
        Ok(woven)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SUPPORTED;

    /// The frame and the number of calls of each run. A 0 in `steps` is a call. Frame 1 is foreign.
    fn runs(steps: &[u64], end: End) -> Result<Vec<(usize, usize)>, Unread> {
        let step = |&address: &u64| match address {
            0 => Step::Call {
                function: Arc::new(ScriptFunction {
                    language: SUPPORTED[0].language,
                    name: "f".into(),
                    file: "f.py".into(),
                }),
                line: 1,
                guessed: false,
            },
            _ => Step::Marker {
                address,
                is_cut: false,
            },
        };
        let script = Script {
            language: SUPPORTED[0].language,
            pointers: vec![100, 200, 300, 400, 500],
            steps: Ok(steps.iter().map(step).collect()),
        };

        let runs = script.runs(end, |frame| frame != 1)?;
        Ok(runs.iter().map(|it| (it.frame, it.calls.len())).collect())
    }

    #[test]
    fn a_marker_belongs_to_the_frame_that_encloses_it() {
        let found = runs(&[0, 0, 499, 100, 0, 300], End::OUTERMOST);

        assert_eq!(found, Ok(vec![(0, 0), (2, 1), (3, 2)]));
    }

    #[test]
    fn a_marker_that_fits_no_frame_of_the_runtime_is_torn() {
        for steps in [&[0, 99][..], &[0, 250], &[0, 310, 0, 320], &[0, 310, 0]] {
            assert_eq!(runs(steps, End::OUTERMOST), Err(Unread::Torn), "{steps:?}");
            assert_eq!(runs(steps, End::DEPTH), Err(Unread::Torn), "{steps:?}");
        }
    }

    #[test]
    fn only_a_cut_stack_has_markers_past_its_end() {
        assert_eq!(runs(&[0, 310, 0, 500], End::DEPTH), Ok(vec![(2, 1)]));
        assert_eq!(runs(&[0, 310, 0, 500], End::OUTERMOST), Err(Unread::Torn));
    }
}
