// SPDX-License-Identifier: GPL-2.0

//! A Rust workload: threads that format, sort and count words.

use std::{collections::BTreeMap, env, thread};

fn count(seed: u64) -> usize {
    let mut words: Vec<String> = (0..2000)
        .map(|n| format!("{:.3}", (n * seed % 1009) as f64 / 7.0))
        .collect();
    words.sort();
    let mut counts = BTreeMap::<String, u32>::new();
    for word in words {
        *counts.entry(word).or_default() += 1;
    }
    counts.len()
}

fn main() {
    let size: u64 = env::args().nth(1).unwrap().parse().unwrap();
    let work = || (1..=10 * size).map(count).sum::<usize>();
    thread::scope(|scope| {
        let other = scope.spawn(work);
        assert_eq!(work(), other.join().unwrap());
    });
}
