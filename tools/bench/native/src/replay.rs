// SPDX-License-Identifier: GPL-2.0

//! Puts stacks back, compares what the walkers find, and times them.

use std::hint::black_box;
use std::time::Instant;

use ustack_host::process::Stack;

use crate::files;
use crate::record::Sample;
use crate::walkers::{Framehop, Idle, Libunwind, Ustack, Walker, DEPTH};

const ROUNDS: usize = 15;

/// How often a stack is walked in a row. Once leaves the processor's caches and predictors as
/// other stacks left them.
const MODES: [(&str, u32); 2] = [("in turn", 1), ("repeated", 16)];

struct Bench {
    context: libc::ucontext_t,
    out: [u64; DEPTH],
}

impl Bench {
    /// Walks a sample so often. Gives the frames, and the nanoseconds that each walk took.
    fn run(&mut self, walker: &mut dyn Walker, sample: &Sample, times: u32) -> (&[u64], f64) {
        // SAFETY: That was the program's stack, and only `measure` makes a bench.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(sample.start as _, sample.bytes.len()) };
        bytes.copy_from_slice(sample.bytes);
        self.context.uc_mcontext.gregs = sample.registers;

        let start = sample.start as u64;
        let mut len = 0;
        // The copy's stores must not count.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let clock = Instant::now();
        for _ in 0..times {
            len =
                black_box(&mut *walker).walk(&self.context, Stack { start, bytes }, &mut self.out);
        }
        let nanoseconds = clock.elapsed().as_nanos() as f64 / f64::from(times);

        (&self.out[..len], nanoseconds)
    }

    /// Each walker's mean time for a stack. A stack's time is its median over the rounds.
    fn time(
        &mut self,
        walkers: &mut [&mut dyn Walker],
        samples: &[Sample],
        times: u32,
    ) -> Vec<f64> {
        let mut taken = vec![vec![[0.0; ROUNDS]; samples.len()]; walkers.len()];

        for round in 0..ROUNDS {
            for (walker, taken) in walkers.iter_mut().zip(&mut taken) {
                for (sample, taken) in samples.iter().zip(taken) {
                    taken[round] = self.run(*walker, sample, times).1;
                }
            }
        }
        let median = |mut rounds: [f64; ROUNDS]| {
            rounds.sort_by(f64::total_cmp);
            rounds[ROUNDS / 2]
        };
        let mean =
            |stacks: Vec<_>| stacks.into_iter().map(median).sum::<f64>() / samples.len() as f64;

        taken.into_iter().map(mean).collect()
    }
}

/// The figures. Times are for ustack, framehop and libunwind, on the stacks that all agree on.
///
/// # Safety
///
/// Nothing uses the stack that the samples are of, or ever will.
pub unsafe fn measure(mut samples: Vec<Sample>) -> String {
    let mappings = files::mappings();
    let (mut framehop, mut ustack) = (Framehop::new(&mappings), Ustack::new(mappings));
    let mut bench = Bench {
        // SAFETY: Zero is valid for it.
        context: unsafe { std::mem::zeroed() },
        out: [0; DEPTH],
    };
    let (recorded, mut frames, mut same) = (samples.len(), 0, [0; 2]);

    samples.retain(|sample| {
        let truth = bench.run(&mut Libunwind, sample, 1).0.to_vec();
        let ours = bench.run(&mut ustack, sample, 2).0.to_vec();
        let agree = [
            ours == truth,
            bench.run(&mut framehop, sample, 2).0 == truth,
        ];

        if ours != truth {
            eprintln!("ustack    {ours:x?}\nlibunwind {truth:x?}");
        }
        same = [0, 1].map(|walker| same[walker] + usize::from(agree[walker]));
        frames += if agree == [true; 2] { truth.len() } else { 0 };
        agree == [true; 2]
    });

    let walkers: &mut [&mut dyn Walker] =
        &mut [&mut Idle, &mut ustack, &mut framehop, &mut Libunwind];
    let times = MODES.map(|(mode, times)| {
        let means = bench.time(walkers, &samples, times);
        let net = Vec::from_iter(means[1..].iter().map(|mean| mean - means[0]));
        format!("{mode:?}: {net:.1?}")
    });
    format!(
        r#"{{"stacks": {recorded}, "same": {same:?}, "frames": {:.1}, "times": {{{}}}}}"#,
        frames as f64 / samples.len() as f64,
        times.join(", ")
    )
}
