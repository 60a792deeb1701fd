// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The variables of `debuginfod-client-config(7)`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

#[rustfmt::skip]
const PROXIES: [&str; 6] = [
    "all_proxy", "http_proxy", "https_proxy", "ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY",
];

pub struct Settings {
    /// Without a final slash.
    pub servers: Vec<String>,
    pub cache: Option<PathBuf>,
    pub headers: Vec<(String, String)>,
    pub has_proxy: bool,
    /// For a server to begin its answer.
    pub timeout: Duration,
    /// How long the tool waits for all downloads together.
    pub max_wait: Duration,
    /// How long one download may take, even if nobody waits for it.
    pub max_download: Duration,
    pub max_size: u64,
}

fn server(url: &str) -> String {
    let scheme = if url.contains("://") { "" } else { "http://" };

    format!("{scheme}{}", url.trim_end_matches('/'))
}

impl Settings {
    /// Nothing, unless a server is named.
    pub fn read(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        // 0 and less stand for no limit.
        let limit = |name, usual: u64, most: u64| {
            let given = variable(name).and_then(|it| it.to_str()?.trim().parse::<i64>().ok());
            given.map_or(usual, |it| (it.max(0) as u64).wrapping_sub(1).min(most) + 1)
        };
        let seconds = |name, usual| Duration::from_secs(limit(name, usual, u32::MAX.into()));

        let urls = variable("DEBUGINFOD_URLS")?.into_string().ok()?;
        let mut servers = Vec::new();
        // Signatures are not checked, so servers that must have them are left out.
        let mut needs_signatures = false;
        for word in urls.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(policy) => needs_signatures = policy == "enforcing",
                None if needs_signatures || servers.contains(&server(word)) => {}
                None => servers.push(server(word)),
            }
        }

        let old_cache = path("HOME").map(|home| home.join(".debuginfod_client_cache"));
        let caches = path("XDG_CACHE_HOME").or(path("HOME").map(|home| home.join(".cache")));
        let headers = path("DEBUGINFOD_HEADERS_FILE").and_then(|it| fs::read_to_string(it).ok());
        let headers = headers.iter().flat_map(|all| all.lines());
        let headers = headers.filter_map(|line| line.split_once(':'));

        (!servers.is_empty()).then(|| Self {
            servers,
            cache: path("DEBUGINFOD_CACHE_PATH")
                .or(old_cache.filter(|folder| folder.is_dir()))
                .or(caches.map(|folder| folder.join("debuginfod_client"))),
            headers: (headers.map(|(name, it)| (name.trim().into(), it.trim().into()))).collect(),
            has_proxy: PROXIES.into_iter().any(|name| variable(name).is_some()),
            timeout: seconds("DEBUGINFOD_TIMEOUT", 10),
            max_wait: seconds("DEBUGINFOD_MAXTIME", 30),
            max_download: seconds("DEBUGINFOD_MAXTIME", 3600),
            max_size: limit("DEBUGINFOD_MAXSIZE", 4 << 30, 1 << 60),
        })
    }
}
