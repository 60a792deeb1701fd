// SPDX-License-Identifier: GPL-2.0

//! An interactive flame graph.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, BasicPalette, Color, Palette, PaletteMap};
use inferno::flamegraph::{from_lines, Options, TextTruncateDirection};

use super::folded::{self, KERNEL_SUFFIX};
use crate::profile::{Profile, Unit};

const KEY: &str = "green: kernel, violet with ?: guessed, grey: why a stack is not whole";
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60">
<text x="20" y="35" font-family="sans-serif">No samples were recorded.</text>
</svg>
"#;

/// The colour of a frame that is not an ordinary one.
fn special_colour(name: &str) -> Option<Color> {
    let shade = name.bytes().fold(0u8, u8::wrapping_add) % 32;
    let is_ending = ["[cut: ", "[no user stack]", "[user stack lost]"]
        .iter()
        .any(|ending| name.starts_with(ending));

    match name {
        _ if is_ending => Some(Color::new(190, 190, 190)),
        _ if name.starts_with("? ") => Some(Color::new(200 + shade, 160 + shade, 240)),
        _ if name.ends_with(KERNEL_SUFFIX) => Some(Color::new(110 + shade, 190 + shade, 110)),
        _ => None,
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
        if let Some(colour) = special_colour(name) {
            colours.insert(name, colour);
        }
    }

    let (palette, unit) = match profile.unit {
        Unit::Ticks(_) => (BasicPalette::Hot, "samples"),
        Unit::Nanoseconds => (BasicPalette::Aqua, "µs"),
        Unit::Hits => (BasicPalette::Hot, "hits"),
    };
    let mut options = Options::default();
    options.title = format!("{}: {}", profile.event, profile.target);
    options.subtitle = Some(KEY.into());
    options.count_name = unit.into();
    options.colors = Palette::Basic(palette);
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(250, 250, 248)));
    options.palette_map = Some(&mut colours);
    options.deterministic = true;
    options.text_truncate_direction = TextTruncateDirection::Right;

    from_lines(&mut options, lines.iter().map(String::as_str), out)
}
