// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CPython 3.11 to 3.14, in a program or as `libpython`.

mod code;
mod frames;
mod layout;

use crate::{Exports, Interpreter, Language, Reader, Recognised, Runtime, Support};
use frames::Frames;
use layout::Layout;

static PYTHON: Language = Language {
    name: "Python",
    colour: ([95, 205, 200], "teal"),
};

pub const SUPPORT: Support = Support {
    language: &PYTHON,
    number: 1,
    recognise,
    decode: code::decode,
};

fn recognise(exports: &Exports) -> Option<Recognised> {
    // The second is its name before 3.6.
    let names = ["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"];

    Some(Recognised {
        evaluator: Some(names.iter().find_map(|name| exports.find(name))?),
        runtime: Layout::of(exports).map(|layout| Runtime::Interpreter(Box::new(layout))),
    })
}

impl Interpreter for Layout {
    fn layout(&self) -> Vec<u64> {
        self.words()
    }

    fn reader(&self, bias: u64) -> Box<dyn Reader> {
        Box::new(Frames::new(*self, bias))
    }
}
