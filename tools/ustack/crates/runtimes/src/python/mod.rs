// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CPython 3.11 to 3.14, in a program or as `libpython`.

mod code;
mod frames;
mod layout;

use crate::{Exports, Language, Recognised, Support};
use frames::Frames;
use ustack_probes::{compiled, generated_types};
use wire::PythonLayout as Layout;

generated_types!(mod wire = "python");

static PYTHON: Language = Language {
    name: "Python",
    colour: ([95, 205, 200], "teal"),
};

pub const SUPPORT: Support = Support {
    language: &PYTHON,
    command: "python",
    program: compiled!("python"),
    recognise,
    decode: code::decode,
};

fn recognise(exports: &Exports) -> Option<Recognised> {
    // The second is its name before 3.6.
    let names = ["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"];

    Some(Recognised {
        evaluator: Some(names.iter().find_map(|name| exports.find(name))?),
        runtime: Layout::of(exports).map(|layout| Box::new(Frames::new(layout, 0)) as _),
    })
}
