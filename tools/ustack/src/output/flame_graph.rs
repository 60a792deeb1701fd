// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An interactive flame graph.

use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{from_lines, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded::{self, KERNEL_SUFFIX};
use crate::profile::{Profile, Unit};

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
        Unit::Ticks(_) | Unit::Hits => Color::new(250, 135 + b, 70 + a),
    }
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

    let unit = match profile.unit {
        Unit::Ticks(_) => "samples",
        Unit::Nanoseconds => "µs",
        Unit::Hits => "hits",
    };
    let mut options = Options::default();
    options.title = format!("{}: {}", profile.event, profile.target);
    options.subtitle = Some(KEY.into());
    options.count_name = unit.into();
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(250, 250, 248)));
    options.palette_map = Some(&mut colours);
    options.text_truncate_direction = TextTruncateDirection::Right;

    from_lines(&mut options, lines.iter().map(String::as_str), out)
}
