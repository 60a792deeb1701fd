// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::exit;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{value_parser, Arg, ArgAction, ArgGroup, ArgMatches, Command};
use clap_complete::Shell;

use crate::dump;
use crate::record::{Options, Target};
use ustack_events::{Event, EVENTS};
use ustack_formats::Endpoint;
use ustack_probes::{Cut, MAX_DEPTH};
use ustack_profile::{text, Unit};
use ustack_symbols::lookup;

/// What was asked for.
pub enum Action {
    Record(Options),
    Dump(dump::Options),
    Inspect(PathBuf),
    Completions(Shell),
}

const EXAMPLES: &str = "\
Examples:
  ustack record -o flame.svg -- make       where a command spends its CPU time
  ustack record -e off-cpu -d 10 -p 1234   where a process sleeps
  ustack dump 1234                         where its threads are now
  ustack inspect /usr/bin/python3          how well a binary can be unwound";

const RECORD_EXAMPLES: &str = "\
Examples:
  ustack record -o flame.svg -- python3 job.py
  ustack record -a -d 30 -o machine.pb.gz
  ustack record -a -F 19 --every 1m -o cpu-%F-%H%M.pb.gz
  ustack record -e lock --no-idle --cgroup system.slice/nginx.service
  ustack record -e leak -d 2m -p $(pgrep -d, nginx)
  ustack record -e syscalls:sys_enter_fsync -p 1234 -o fsync.folded
  ustack record -e uprobe:libc.so.6:malloc --stack-skip 1 -- ls

A frame with \"?\" was guessed. A stack under \"[cut: REASON]\" is not whole.";

/// A number of seconds, or a time with units.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().map(Duration::try_from_secs_f64);

    seconds
        .map_or_else(|| humantime::parse_duration(text).ok(), Result::ok)
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a time above 0, such as 10, 0.5, 10s or 2m")
}

/// IDs that are set apart by commas or spaces.
fn ids(text: &str) -> Option<Vec<u32>> {
    let words = text.split([',', ' ', '\n']).filter(|word| !word.is_empty());
    let ids: Vec<_> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;

    (!ids.is_empty()).then_some(ids)
}

/// `text` as the name of a program in a command that we suggest.
fn as_name(text: &str) -> &str {
    let is_plain = |c: char| c.is_alphanumeric() || "._".contains(c) || c == '-';

    match text.starts_with(char::is_alphabetic) && text.chars().all(is_plain) {
        true => text,
        false => "NAME",
    }
}

/// Parses an event, and tells shells which there are.
#[derive(Clone)]
struct EventParser;

impl TypedValueParser for EventParser {
    type Value = Arc<dyn Event>;

    fn parse_ref(
        &self,
        of: &Command,
        arg: Option<&Arg>,
        it: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let parser = StringValueParser::new().try_map(|text| ustack_events::parse(&text));

        parser.parse_ref(of, arg, it)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(
            ustack_events::completions().map(PossibleValue::new),
        ))
    }
}

fn switch(name: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue)
}

fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn native() -> Arg {
    switch("native").help("Show native frames only, without those of Python and Java")
}

fn record() -> Command {
    let depth = i64::from(MAX_DEPTH);
    let pids = |text: &str| {
        let name = as_name(text);
        ids(text).ok_or(format!("expected process IDs; type -p $(pgrep -d, {name})"))
    };
    let events = Vec::from_iter(
        EVENTS
            .iter()
            .map(|it| format!("  {:22} {}\n", it.form, it.help)),
    );
    let tids = |text: &str| ids(text).ok_or("expected thread IDs, as ps -T -p PID shows them");

    Command::new("record")
        .about("Profile a command, a process, a cgroup or the whole machine")
        .override_usage(
            "ustack record [OPTIONS] [-p PIDS | -t TIDS | -a | --cgroup PATH] [-- COMMAND...]",
        )
        .after_help(format!("Events:\n{}\n{RECORD_EXAMPLES}", events.concat()))
        .args([
            option("event", "EVENT", "What to record")
                .short('e')
                .default_value("cpu")
                .hide_possible_values(true)
                .value_parser(EventParser),
            option("frequency", "HZ", "Samples a second, for the cpu event")
                .short('F')
                .default_value("997")
                .value_parser(value_parser!(u32).range(1..=100_000)),
            option("duration", "TIME", "Stop after this long, such as 10s")
                .short('d')
                .value_parser(duration),
            option("every", "TIME", "End a profile this often, and on SIGUSR2")
                .value_parser(duration),
            option("max-stack", "N", "Keep at most N user frames")
                .value_parser(value_parser!(u32).range(1..=depth)),
            option("stack-skip", "N", "Leave out the N innermost user frames")
                .value_parser(value_parser!(u32).range(0..=depth)),
            native(),
            switch("no-idle").help("Leave out waiting for work, from off-cpu and lock"),
            option(
                "output",
                "FILE",
                "Write a .svg, .folded, .pb.gz or .json.gz",
            )
            .short('o')
            .action(ArgAction::Append)
            .value_parser(value_parser!(PathBuf)),
            option("push", "URL", "Send profiles to an OTLP/HTTP server")
                .value_parser(str::parse::<Endpoint>),
            option("pid", "PIDS", "Record processes and their descendants")
                .short('p')
                .action(ArgAction::Append)
                .value_parser(pids),
            option("tid", "TIDS", "Record only these threads")
                .short('t')
                .action(ArgAction::Append)
                .value_parser(tids),
            switch("all").short('a').help("Record the whole machine"),
            option("cgroup", "PATH", "Record a cgroup and those below it")
                .value_parser(value_parser!(PathBuf)),
            switch("verbose").short('v').help("Show libbpf's messages"),
            Arg::new("command")
                .value_name("COMMAND")
                .help("Record a command, or with another target, while it runs")
                .num_args(1..)
                .trailing_var_arg(true)
                .value_parser(value_parser!(OsString)),
        ])
        .group(ArgGroup::new("target").args(["pid", "tid", "all", "cgroup"]))
}

fn command() -> Command {
    let pid = |text: &str| {
        let advice = format!(
            "expected a process ID; type ustack dump $(pgrep -o {})",
            as_name(text)
        );
        text.parse::<u32>().or(Err(advice))
    };
    let dump = Command::new("dump")
        .about("Print the stack of each thread of a process, without stopping it")
        .after_help("Example:\n  ustack dump $(pidof -s nginx)")
        .arg(native())
        .arg(switch("group").help("Print threads that have the same stack once"))
        .arg(switch("kernel").help("Add the kernel's frames; needs root"))
        .arg(
            Arg::new("PID")
                .help("A process that you may ptrace")
                .required(true)
                .value_parser(pid),
        );
    let inspect = Command::new("inspect")
        .about("Tell how much of a binary's code each unwinding method covers")
        .after_help("Example:\n  ustack inspect libc.so.6")
        .arg(
            Arg::new("FILE")
                .help("A program or a shared library, by its path or its name")
                .required(true)
                .value_parser(value_parser!(PathBuf)),
        );
    let completions = Command::new("completions")
        .about("Print the completions for a shell")
        .after_help("Example:\n  ustack completions bash >~/.local/share/bash-completion/completions/ustack")
        .arg(Arg::new("SHELL").required(true).value_parser(value_parser!(Shell)));

    Command::new("ustack")
        .about("Whole user stacks from programs as they ship")
        .version(env!("CARGO_PKG_VERSION"))
        .after_help(EXAMPLES)
        .arg_required_else_help(true)
        .subcommand_required(true)
        .subcommands([record(), dump, inspect, completions])
}

pub fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();

    clap_complete::generate(shell, &mut command(), "ustack", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// Exits because of the command line.
fn refuse(message: &str) -> ! {
    log::warn!("{message} (see --help)");
    crate::streams::finish();
    exit(2)
}

/// An argument that is required or has a default.
fn given<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> T {
    matches.get_one::<T>(name).expect("clap checked it").clone()
}

/// Whom to record, and the command to run.
fn target(matches: &ArgMatches) -> (Target, Option<Vec<OsString>>) {
    let mut command: Option<Vec<OsString>> =
        matches.get_many("command").map(|it| it.cloned().collect());
    // As in `-p $(pidof nginx)`, the rest of a list of IDs looks like a command.
    let numbers = (command.as_ref())
        .filter(|words| lookup::binary(words[0].as_ref()).is_none())
        .and_then(|words| ids(words.join(" ".as_ref()).to_str()?));
    let mut list = |name| {
        let given = matches.get_many::<Vec<u32>>(name)?.flatten();
        command.take_if(|_| numbers.is_some());
        Some(given.chain(numbers.iter().flatten()).copied().collect())
    };

    let target = if let Some(pids) = list("pid") {
        Target::Processes(pids)
    } else if let Some(tids) = list("tid") {
        Target::Threads(tids)
    } else if let Some(pid) = numbers.iter().flatten().next() {
        refuse(&format!(
            "{pid} is not a command; for a process, type ustack record -p {pid}"
        ))
    } else if let Some(path) = matches.get_one::<PathBuf>("cgroup") {
        Target::Cgroup(path.clone())
    } else if matches.get_flag("all") {
        Target::All
    } else if let Some(words) = &command {
        Target::Command(words.clone())
    } else {
        refuse("one of -p, -t, -a, --cgroup and a command is required")
    };
    (target, command)
}

fn record_options(matches: &ArgMatches) -> Options {
    let (target, command) = target(matches);
    let frequency = given(matches, "frequency");
    let (event, no_idle) = (
        given::<Arc<dyn Event>>(matches, "event"),
        matches.get_flag("no-idle"),
    );

    if no_idle && event.unit(frequency) != Unit::Nanoseconds {
        refuse("--no-idle is for -e off-cpu and -e lock");
    }
    Options {
        event,
        no_idle,
        frequency,
        duration: matches.get_one("duration").copied(),
        cut: Cut {
            max_stack: matches.get_one("max-stack").copied().unwrap_or(MAX_DEPTH),
            stack_skip: matches.get_one("stack-skip").copied().unwrap_or(0),
        },
        every: matches.get_one("every").copied(),
        outputs: Vec::from_iter(matches.get_many("output").into_iter().flatten().cloned()),
        push: matches.get_one("push").cloned(),
        native: matches.get_flag("native"),
        verbose: matches.get_flag("verbose"),
        target,
        command,
    }
}

/// Parses the arguments, or exits with help or one line.
pub fn parse() -> Action {
    let matches = command().try_get_matches().unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let message = error.to_string();
        let gist = message.split("\n\n").next().unwrap_or_default();
        let words: Vec<_> = gist.split_whitespace().skip(1).collect();
        refuse(&text::printable(words.join(" ").as_bytes()))
    });

    match matches.subcommand().expect("clap checked it") {
        ("record", matches) => Action::Record(record_options(matches)),
        ("dump", matches) => Action::Dump(dump::Options {
            pid: given(matches, "PID"),
            native: matches.get_flag("native"),
            group: matches.get_flag("group"),
            kernel: matches.get_flag("kernel"),
        }),
        ("completions", matches) => Action::Completions(given(matches, "SHELL")),
        (_, matches) => Action::Inspect(given(matches, "FILE")),
    }
}
