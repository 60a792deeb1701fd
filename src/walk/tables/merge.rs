// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What holds where a file has both SFrame and DWARF's rows.

use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::{PackedRow, Rows};
use crate::walk::trace::Method;

/// SFrame's rule, unless it has none that holds.
///
/// SFrame does not say where callee-saved registers are, so those come from `.eh_frame`.
fn prefer(sframe: PackedRule, eh_frame: PackedRule) -> PackedRule {
    let fuller = sframe.believed().with_registers_of(eh_frame);
    let agree = fuller == eh_frame.with_method(Method::SFrame);

    match (sframe.kind(), eh_frame.kind()) {
        (Kind::Damaged, Kind::None) => sframe,
        (Kind::None | Kind::Damaged, _) => eh_frame,
        (_, Kind::None | Kind::Damaged) if sframe.is(PackedRule::WRONG) => PackedRule::NONE,
        (_, Kind::None | Kind::Damaged) => sframe.believed(),
        // Such rules cannot be combined, and that of `.eh_frame` says more.
        (Kind::Long, _) | (_, Kind::Long) => eh_frame,
        _ if !agree && sframe != sframe.believed() => eh_frame,
        (_, Kind::FromSp | Kind::FromFp) => fuller,
        _ => sframe.believed(),
    }
}

/// The rule of the first of `rows`, and where the second starts.
fn current(rows: &[PackedRow]) -> (PackedRule, u64) {
    let rule = rows.first().map_or(PackedRule::NONE, |row| row.rule);

    (rule, rows.get(1).map_or(u64::MAX, |row| row.start))
}

/// Fills `merged` for the code that both formats were compiled for.
#[inline(never)]
pub(super) fn merge(sframe: &Rows, eh_frame: &Rows, merged: &mut Rows) {
    merged.begin(sframe.wanted(), sframe.code());
    merged.limit(&eh_frame.code());

    let mut at = merged.code().start;
    let mut sides = [sframe.from(at), eh_frame.from(at)];

    // Each round passes a row of at least one side.
    loop {
        let [(first, first_end), (second, second_end)] = sides.map(current);
        let end = first_end.min(second_end);

        if merged.add(&(at..end), prefer(first, second)).is_break() {
            break;
        }
        at = end;
        for side in &mut sides {
            if current(side).1 == end {
                *side = side.get(1..).unwrap_or_default();
            }
        }
    }
    merged.finish();

    if merged.rule().kind() == Kind::Long {
        let from = if eh_frame.rule().kind() == Kind::Long {
            eh_frame
        } else {
            sframe
        };

        merged.long.copy_from(&from.long);
    }
}
