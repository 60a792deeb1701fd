// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `ustack` command. `Documentation/tool.rst` is its manual.

mod cli;
mod dump;
mod inspect;
mod output;
mod record;
mod streams;
#[expect(
    dead_code,
    unused_imports,
    reason = "the tool reads tables, and walks no stack"
)]
#[path = "../../../src/walk/mod.rs"]
mod walk;

use std::io;
use std::process::ExitCode;

use cli::Action;
use ustack_profile::text;

fn main() -> ExitCode {
    if std::env::args_os().next() == Some(ustack_events::GUARD_NAME.into()) {
        return ustack_events::guard::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    streams::start();
    let result = match cli::parse() {
        Action::Record(options) => record::run(&options),
        Action::Dump(options) => dump::run(&options).map(|()| 0),
        Action::Inspect(path) => inspect::run(&path).map(|()| 0),
        Action::Completions(shell) => cli::print_completions(shell).map(|()| 0),
    };

    let status = match result {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
            if cause != Some(io::ErrorKind::BrokenPipe) {
                log::warn!("{}", text::one_line(&error));
            }
            let not_run = error.downcast_ref::<record::NotRun>();
            ExitCode::from(not_run.map_or(1, record::NotRun::status))
        }
    };
    streams::finish();
    status
}
