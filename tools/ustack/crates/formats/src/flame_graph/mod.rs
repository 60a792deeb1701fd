// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An interactive flame graph.

mod boxes;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{from_lines, Options, TextTruncateDirection};
use rustc_hash::FxBuildHasher;

use super::folded::{self, ByNames, KERNEL_SUFFIX};
use ustack_profile::{Profile, Unit};

const KEY: &str = "green: kernel, violet with ?: guessed, grey: why a stack is not whole";
/// Stands for the boxes that would have made the file too large for a browser.
const TOO_NARROW: &str = "[too narrow to draw]";
const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60">
<text x="20" y="35" font-family="sans-serif">No samples were recorded.</text>
</svg>
"#;

/// Light enough for black text: warm for work and blue for waits, unless the key says otherwise.
fn colour(name: &str, unit: Unit) -> Color {
    let hash = FxBuildHasher.hash_one(name).to_le_bytes();
    let (a, b) = (hash[1] % 32, hash[2] % 80);
    let is_ending = ["[cut: ", "[no user stack]", "[user stack lost]", TOO_NARROW]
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
    let mut key = BTreeSet::new();

    for location in &profile.locations {
        let Some(language) = location.language.filter(|_| !location.guessed) else {
            continue;
        };
        let ([red, green, blue], word) = language.colour;

        for function in location.functions.iter() {
            let shade = FxBuildHasher.hash_one(&function.name).to_le_bytes()[1] % 32;
            let colour = Color::new(red + shade, green + shade, blue + shade);
            colours.insert(folded::defuse(&location.caption(function)), colour);
        }
        key.insert(format!("{word}: {}, ", language.name));
    }
    key.into_iter().collect()
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    if profile.stacks.is_empty() {
        return out.write_all(EMPTY.as_bytes());
    }
    let merged = ByNames::of(profile);
    let mut names = merged.defused_names();
    names.push(TOO_NARROW.into());
    let weigh = |(path, tally)| (path, folded::weight(profile.unit, tally));
    let mut stacks: Vec<_> = merged.stacks.into_iter().map(weigh).collect();
    boxes::limit(&mut stacks, &names, names.len() as u32 - 1);

    let mut lines = String::new();
    for (path, weight) in &stacks {
        folded::append_line(&mut lines, &names, path, *weight);
    }

    let mut colours = PaletteMap::default();
    for name in &names {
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

    from_lines(&mut options, lines.lines(), out)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use ustack_profile::{End, Ending, Location, Stack, Tally};

    use super::*;

    /// Stacks of 100 random frames, of which the first is as heavy as all the others.
    fn graph(stacks: u64, name: &str) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        let stack = |number| Stack {
            thread: "worker".into(),
            locations: Vec::from_iter((0..100).map(|_| random.u32(..1000))),
            ending: Ending::Walked(End::OUTERMOST),
            tally: Tally {
                samples: 1,
                weight: if number == 0 { stacks - 1 } else { 1 },
            },
            origin: None,
            moments: Vec::new(),
        };
        let profile = Profile {
            event: "cpu".into(),
            target: "a test".into(),
            program: None,
            unit: Unit::Hits,
            start: UNIX_EPOCH,
            clock: Duration::ZERO,
            duration: Duration::ZERO,
            locations: Vec::from_iter((0..1000).map(|it| Location::named(format!("{name}{it}")))),
            stacks: (0..stacks).map(stack).collect(),
        };
        let mut svg = Vec::new();

        write(&profile, &mut svg).unwrap();
        String::from_utf8(svg).unwrap()
    }

    #[test]
    fn a_large_graph_keeps_its_total_and_its_wide_boxes_and_stays_small() {
        for name in ["f", &"std::vector<std::pair<int, char&>>::".repeat(20)] {
            let svg = graph(3001, name);

            assert!(svg.len() < 10 << 20, "{}", svg.len());
            assert!(svg.contains("all (6,000 hits, 100%)") && svg.contains(TOO_NARROW));
            let wide = svg.matches(" hits, 50.").count();
            assert!((100..=101).contains(&wide), "{wide}");
        }
    }

    #[test]
    fn a_small_graph_has_every_box() {
        let svg = graph(50, "f");

        assert!(!svg.contains(TOO_NARROW));
        assert!(svg.matches("<title>f").count() > 49 * 100);
    }
}
