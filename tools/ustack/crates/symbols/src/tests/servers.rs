// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Debuginfod servers that fail in each way. The guest's tests have elfutils' real one.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{mpsc, Arc};
use std::thread;
use std::time::Duration;

use super::files::build;
use super::{assert_same, found, Frames, Workshop};
use crate::debuginfod::{Client, Fetched, Settings};

/// Starts a server that answers each request in one way, and gives its URL.
fn server(answer: impl Fn(&mut TcpStream) -> std::io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());

    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = answer(&mut stream);
        }
    });
    url
}

fn sending(status: u32, body: Vec<u8>) -> String {
    server(move |stream| {
        write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n")?;
        stream.write_all(&body)
    })
}

/// A server that sends `piece` after each `pause`, for ever.
fn endless(piece: &'static [u8], pause: Duration) -> String {
    server(move |stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        loop {
            stream.write_all(piece)?;
            thread::sleep(pause);
        }
    })
}

/// A server that sends half of `body`, and the rest when it is told to. It does that only once.
fn pausing(body: Vec<u8>) -> (String, mpsc::Sender<()>) {
    let (go_on, gate) = mpsc::channel();
    let has_answered = AtomicBool::new(false);
    let url = server(move |stream| {
        let (first, second) = body.split_at(body.len() / 2);
        if has_answered.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        stream.write_all(first)?;
        let _ = gate.recv();
        stream.write_all(second)
    });

    (url, go_on)
}

struct Case {
    shop: Workshop,
    addresses: Vec<u64>,
    expected: Vec<Frames>,
}

impl Case {
    fn new() -> Self {
        let shop = Workshop::new();
        let (addresses, expected) = build(&shop);

        shop.run("strip whole -o stripped; objcopy --only-keep-debug whole debug");
        Self {
            shop,
            addresses,
            expected,
        }
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.shop.path(name)).unwrap()
    }

    /// Whether the stripped program gets its names from `urls`, and what the user is told.
    fn fetch(&self, urls: &str, limit: &str) -> (bool, String) {
        self.fetch_with(&self.client(urls, limit), true)
    }

    fn client(&self, urls: &str, limit: &str) -> Arc<Client> {
        Client::new(self.settings(urls, limit))
    }

    fn settings(&self, urls: &str, limit: &str) -> Settings {
        let variable = |name: &str| match name {
            "DEBUGINFOD_URLS" => Some(urls.into()),
            "HOME" => Some(self.shop.path("home").into()),
            _ => Some(limit.strip_prefix(name)?.strip_prefix('=')?.into()),
        };
        Settings::read(variable).unwrap()
    }

    fn fetch_with(&self, client: &Arc<Client>, may_wait: bool) -> (bool, String) {
        let mut image = self.shop.image("stripped");
        let fetched =
            Fetched::from_client(client, may_wait, |_| image.wanted().into_iter().collect());

        image.complete(&fetched);
        let named = found(&image, &self.addresses);
        let has_names = !named.iter().all(Vec::is_empty);
        if has_names {
            assert_same(&named, &self.expected, "fetched");
        }
        (has_names, Vec::from_iter(fetched.problems).join("\n"))
    }

    /// Ends periods until the result of one `is_awaited`.
    fn periods_until(&self, client: &Arc<Client>, is_awaited: impl Fn(bool, &str) -> bool) {
        assert!((0..2400).any(|_| {
            thread::sleep(Duration::from_millis(50));
            let (has_names, said) = self.fetch_with(client, false);
            is_awaited(has_names, &said)
        }));
    }

    fn cached(&self) -> String {
        self.shop.run("mkdir -p home; cd home; find . -type f")
    }
}

#[test]
fn a_server_that_is_down_slow_or_lying_costs_only_names() {
    let case = Case::new();
    let debug = case.read("debug");
    case.shop.run(
        "id=$(readelf -n whole | sed -n 's/.*Build ID: //p')
         gcc -O0 -g $IN/inlined.c -Wl,--build-id=0x$id -o forged",
    );
    let hanging_up = server(|_| Ok(()));
    let silent = server(|_| loop {
        thread::park();
    });
    let dripping = endless(b"x", Duration::from_millis(50));
    let flooding = endless(&[0; 4096], Duration::ZERO);
    let other = "other than the file";

    for (url, limit, complaint) in [
        (hanging_up, "", "127.0.0.1"),
        (silent, "DEBUGINFOD_TIMEOUT=1", "no answer in time"),
        (dripping, "DEBUGINFOD_MAXTIME=1", "gave up after 1 s"),
        (flooding, "DEBUGINFOD_MAXSIZE=100000", "larger than"),
        (sending(500, debug.clone()), "", "answered 500"),
        (sending(404, Vec::new()), "", ""),
        (sending(200, Vec::new()), "", other),
        (sending(200, b"<html>".into()), "", other),
        (sending(200, debug[..debug.len() / 2].into()), "", other),
        (sending(200, case.read("sibling")), "", other),
        (sending(200, case.read("forged")), "", other),
        (sending(200, case.read("stripped")), "", other),
    ] {
        let (has_names, said) = case.fetch(&url, limit);
        assert!(
            !has_names && said.contains(complaint),
            "{complaint}: {said}"
        );
        assert_eq!(case.cached(), "");
    }
}

#[test]
fn a_later_server_gives_the_file_and_the_cache_keeps_it() {
    let case = Case::new();
    let liar = sending(200, case.read("sibling"));
    let honest = sending(200, case.read("debug"));
    let both = format!("{liar}/ {}", honest.trim_start_matches("http://"));

    assert!(case.fetch(&both, "").0);
    let id = (case.shop).run("readelf -n whole | sed -n 's/.*Build ID: //p'");
    let entry = format!("./.cache/debuginfod_client/{}/debuginfo\n", id.trim());
    assert_eq!(case.cached(), entry);
    assert_eq!(case.fetch(&liar, ""), (true, String::new()));

    // A damaged entry is replaced, and a cache that cannot be written is done without.
    case.shop.run(&format!("cp sibling home/{entry}"));
    assert!(!case.fetch(&liar, "").0);
    assert!(case.fetch(&honest, "").0 && case.fetch(&liar, "").0);
    case.shop.run("rm -r home; touch home");
    assert!(case.fetch(&honest, "").0);
}

#[test]
fn a_period_does_not_wait_and_a_download_may_outlast_the_limit_on_waiting() {
    let case = Case::new();
    let (url, go_on) = pausing(case.read("debug"));
    // In place of the default of 30 seconds, so that any download is a slow one.
    let client = Client::new(Settings {
        max_wait: Duration::ZERO,
        ..case.settings(&url, "")
    });

    assert_eq!(case.fetch_with(&client, false), (false, String::new()));
    let slow = (false, "still downloading 1 debug file".into());
    assert_eq!(case.fetch_with(&client, false), slow);
    go_on.send(()).unwrap();
    case.periods_until(&client, |has_names, _| has_names);
    assert!(case.settings(&url, "").max_download > Duration::from_secs(1800));
}

#[test]
fn a_period_says_that_a_download_was_given_up() {
    let case = Case::new();
    let (url, _never) = pausing(case.read("debug"));
    let client = case.client(&url, "DEBUGINFOD_MAXTIME=1");

    case.periods_until(&client, |_, said| said.contains("gave up after 1 s"));
}

#[test]
fn the_last_period_waits_for_the_download_that_is_under_way() {
    let case = Case::new();
    let (url, go_on) = pausing(case.read("debug"));
    let client = case.client(&url, "DEBUGINFOD_MAXTIME=0");
    let wanted = Vec::from_iter(case.shop.image("stripped").wanted());

    assert!(!case.fetch_with(&client, false).0);
    let problems = client.download(&wanted, client.deadline(), || go_on.send(()).is_err());
    assert!(problems.is_empty(), "{problems:?}");
    assert!(client.cached(&wanted[0]).is_some());
}

#[test]
fn without_a_cache_a_file_serves_every_later_period() {
    let case = Case::new();
    case.shop.run("touch home");
    let client = case.client(&sending(200, case.read("debug")), "");

    case.periods_until(&client, |has_names, _| has_names);
    assert!(case.fetch_with(&client, false).0);
}

#[test]
fn there_is_no_client_without_a_server() {
    for urls in [None, Some(""), Some(" \n"), Some("ima:enforcing 127.0.0.1")] {
        let variable = |name: &str| urls.filter(|_| name == "DEBUGINFOD_URLS").map(Into::into);
        assert!(Settings::read(variable).is_none());
    }
}
