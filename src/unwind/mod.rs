// SPDX-License-Identifier: GPL-2.0

//! The one entry point for walks, and the trace that it gives.

pub(crate) mod options;
pub(crate) mod recent;
pub(crate) mod remote;
pub(crate) mod trace;
pub(crate) mod workspace;
