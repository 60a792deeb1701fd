// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An interactive flame graph.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::rc::Rc;

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{from_lines, Options, TextTruncateDirection};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::folded::{self, KERNEL_SUFFIX};
use ustack_profile::{Profile, Unit};

const KEY: &str = "green: kernel, violet with ?: guessed, grey: why a stack is not whole";
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60">
<text x="20" y="35" font-family="sans-serif">No samples were recorded.</text>
</svg>
"#;

/// Light enough for black text: warm for work and blue for waits, unless the key says otherwise.
fn colour(name: &str, unit: Unit) -> Color {
    let hash = FxBuildHasher.hash_one(name).to_le_bytes();
    let (a, b) = (hash[1] % 32, hash[2] % 80);
    let is_ending = ["[cut: ", "[no user stack]", "[user stack lost]"]
        .iter()
        .any(|ending| name.starts_with(ending));

    match unit {
        _ if is_ending => Color::new(190, 190, 190),
        _ if name.starts_with("? ") => Color::new(200 + a, 160 + a, 240),
        _ if name.ends_with(KERNEL_SUFFIX) => Color::new(110 + a, 190 + a, 110),
        Unit::Nanoseconds => Color::new(110 + a, 150 + b, 245),
        Unit::Ticks(_) | Unit::Hits | Unit::Bytes => Color::new(250, 135 + b, 70 + a),
    }
}

/// Gives the frames of scripts their language's colour, and returns the key to that.
fn colour_scripts(profile: &Profile, colours: &mut PaletteMap) -> String {
    let mut seen = FxHashSet::default();
    let mut key = BTreeSet::new();

    for location in profile.stacks.iter().flat_map(|stack| &stack.locations) {
        let language = location.language.filter(|_| !location.guessed);
        let Some(language) = language.filter(|_| seen.insert(Rc::as_ptr(location))) else {
            continue;
        };
        let ([red, green, blue], word) = language.colour;

        for function in &location.functions {
            let shade = FxBuildHasher.hash_one(&function.name).to_le_bytes()[1] % 32;
            let colour = Color::new(red + shade, green + shade, blue + shade);
            colours.insert(folded::defuse(&location.caption(function)), colour);
        }
        key.insert(format!("{word}: {}, ", language.name));
    }
    key.into_iter().collect()
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let lines: Vec<_> = folded::lines(profile).collect();
    if lines.is_empty() {
        return out.write_all(EMPTY.as_bytes());
    }

    let mut colours = PaletteMap::default();
    let stacks = lines.iter().filter_map(|line| line.rsplit_once(' '));
    for name in stacks.flat_map(|(stack, _)| stack.split(';')) {
        colours.insert(name, colour(name, profile.unit));
    }
    let key = colour_scripts(profile, &mut colours) + KEY;

    let unit = match profile.unit {
        Unit::Ticks(_) => "samples",
        Unit::Nanoseconds => "µs",
        Unit::Hits => "hits",
        Unit::Bytes => "bytes",
    };
    let mut options = Options::default();
    options.title = format!("{}: {}", profile.event, profile.target);
    options.subtitle = Some(key);
    options.count_name = unit.into();
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(250, 250, 248)));
    options.palette_map = Some(&mut colours);
    options.text_truncate_direction = TextTruncateDirection::Right;

    from_lines(&mut options, lines.iter().map(String::as_str), out)
}
