// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeping a flame graph small enough for a browser, by leaving out its narrowest boxes.

use std::cmp::Reverse;

/// What the boxes may take of the file.
const MAX_BYTES: usize = 9 << 20;
/// The most that a box takes without its name, and the most that its label adds.
const BOX_BYTES: usize = 290;
const LABEL_CHARACTERS: usize = 180;

/// A stack's names, outermost first, and its weight.
type Stack = (Vec<u32>, u64);

/// Wider boxes come first, and of equal ones the outer. So a box always comes after its parent.
type Rank = (Reverse<u64>, usize);

/// The bytes of a box that has this name. An XML entity is at most six bytes long.
fn bytes_of(name: &str) -> usize {
    let escaped = name.len() + 5 * name.matches(['<', '>', '&', '"', '\'']).count();

    BOX_BYTES + escaped + escaped.min(6 * LABEL_CHARACTERS)
}

fn shared_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The rank and the name of each box of the sorted `stacks`, in the order in which they begin.
fn boxes(stacks: &[Stack]) -> Vec<(Rank, u32)> {
    let mut boxes: Vec<(Rank, u32)> = Vec::new();
    let (mut open, mut last) = (Vec::new(), &[][..]);

    for (path, weight) in stacks {
        open.truncate(shared_length(last, path));
        for (depth, &name) in path.iter().enumerate().skip(open.len()) {
            open.push(boxes.len());
            boxes.push(((Reverse(0), depth), name));
        }
        for &index in &open {
            let ((Reverse(width), _), _) = &mut boxes[index];
            *width = width.saturating_add(*weight);
        }
        last = path;
    }
    boxes
}

/// Cuts the sorted `stacks` where their boxes no longer fit, and ends those with `stand_in`.
pub fn limit(stacks: &mut [Stack], names: &[String], stand_in: u32) {
    let bytes: Vec<_> = names.iter().map(|name| bytes_of(name)).collect();
    let boxes = boxes(stacks);
    if boxes.iter().map(|it| bytes[it.1 as usize]).sum::<usize>() <= MAX_BYTES {
        return;
    }

    // Each box that stays may get a stand-in on top of it.
    let mut ranked = boxes.clone();
    ranked.sort_unstable_by_key(|it| it.0);
    let mut total = 0;
    let first_left_out = ranked.iter().find_map(|&(rank, name)| {
        total += bytes[name as usize] + bytes[stand_in as usize];
        (total > MAX_BYTES).then_some(rank)
    });

    let mut boxes = boxes.into_iter();
    let (mut open, mut last) = (Vec::new(), Vec::new());
    for (path, _) in stacks {
        open.truncate(shared_length(&last, path));
        open.extend(boxes.by_ref().take(path.len() - open.len()).map(|it| it.0));
        last.clone_from(path);

        let kept = open.partition_point(|&rank| Some(rank) < first_left_out);
        if kept < path.len() {
            path.truncate(kept);
            path.push(stand_in);
        }
    }
}
