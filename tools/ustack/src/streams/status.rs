// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Progress bars that are drawn through standard error's queue, so that Ctrl-S does not block them.

use std::io::{self, IsTerminal};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};

use console::{truncate_str, Term};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};

use super::{to_stderr, Kind};

const DRAWS_A_SECOND: u8 = 5;

/// Collects the text of a bar. It is cut to one line, so the cursor never needs to move.
#[derive(Debug, Default)]
struct OneLine(Mutex<String>);

impl OneLine {
    fn text(&self) -> MutexGuard<'_, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TermLike for OneLine {
    fn width(&self) -> u16 {
        Term::stderr().size().1
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.text().push_str(text);
        Ok(())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn flush(&self) -> io::Result<()> {
        let text = mem::take(&mut *self.text());
        let line = truncate_str(text.trim(), self.width().into(), "");

        to_stderr(Kind::Status, line.into());
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }
}

/// A bar with one of indicatif's templates. It is hidden unless standard error is a terminal.
pub fn status_line(template: &str) -> ProgressBar {
    let target = match io::stderr().is_terminal() {
        true => ProgressDrawTarget::term_like_with_hz(Box::<OneLine>::default(), DRAWS_A_SECOND),
        false => ProgressDrawTarget::hidden(),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");

    ProgressBar::with_draw_target(None, target).with_style(style)
}
