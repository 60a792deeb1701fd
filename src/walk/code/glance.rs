// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a glance at the code may assume. Each architecture has its own `glance()`.

/// What is known of a frame before a glance, and how much work the glance may do.
#[derive(Clone, Copy)]
pub struct Glance {
    /// Whether each function that makes calls sets up a frame pointer, and the word on top of the
    /// stack may be a return address.
    pub code_keeps_fp: bool,
    /// Whether the frame pointer points to a frame record that may be this function's.
    pub fp_has_record: bool,
    /// How far the frame pointer lies above the stack pointer.
    pub fp_distance: Option<u64>,
    /// How far from the frame's address the call has gone whose return address is on top of the stack.
    pub entered_at: Option<i16>,
    /// Whether the walk cannot go on to analyse the function, so that a doubtful rule beats none.
    pub is_last_resort: bool,
    /// How many more instructions may be decoded. The glance counts this down.
    pub work_left: usize,
    /// How far from the frame's address the glance has ended.
    pub reach: i32,
}

impl Glance {
    /// A glance that assumes nothing.
    pub const PLAIN: Self = Self {
        code_keeps_fp: false,
        fp_has_record: false,
        fp_distance: None,
        entered_at: None,
        is_last_resort: false,
        work_left: 2048,
        reach: 0,
    };
}
