// SPDX-License-Identifier: GPL-2.0

//! The accessors that bound speculation give what plain indexing does, for any index.

use ustack_host::walk::nospec;

#[test]
fn every_index_stays_in_bounds() {
    let all = [10u8, 11, 12, 13, 14];

    for len in 0..=all.len() {
        let items = &all[..len];

        for index in (0..8).chain([1 << 32, 1 << 63, usize::MAX]) {
            let pair = len
                .checked_sub(2)
                .map(|last| &items[index.min(last)..][..2]);

            assert_eq!(nospec::clamp(index, len), index.min(len));
            assert_eq!(nospec::get(items, index), items.get(index));
            assert_eq!(
                nospec::get_mut(&mut items.to_vec(), index).copied(),
                items.get(index).copied()
            );
            assert_eq!(nospec::head(items, index), &items[..index.min(len)]);
            assert_eq!(
                nospec::head_mut(&mut items.to_vec(), index),
                &items[..index.min(len)]
            );
            assert_eq!(nospec::tail(items, index), &items[index.min(len)..]);
            assert_eq!(nospec::chunk::<_, 2>(items, index).map(|it| &it[..]), pair);
        }
    }
}
