# SPDX-License-Identifier: GPL-2.0
"""The host's settings for reaching Debian, crates.io and PyPI, carried into the root."""

import json
import os
import re
import shutil
import ssl
import tomllib
from collections.abc import Iterator
from pathlib import Path

from .steps import output

CERTIFICATES = Path("/run/host-certificates.crt")
PIP_SETTINGS = Path("/run/host-pip.conf")
CARGO_TABLES = ("source", "registry", "registries", "http", "net")
# Variables that name programs or files which the root does not have.
HOST_ONLY = re.compile(
    r"(LD_|LC_|PYTHON(HOME|PATH)|RUSTUP_|RUSTC|SSL_CERT_|PIP_FIND_LINKS|VIRTUAL_ENV|TMPDIR).*"
)


def debian_mirror() -> str | None:
    """The mirror that the host's apt takes Debian from, if it does."""
    if not shutil.which("apt-get"):
        return None
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    return next((m for m in mirrors if m.startswith("http")), None)


def apt_options() -> list[str]:
    """The host's proxies and date checks, as lines of apt.conf."""
    if not shutil.which("apt-config"):
        return []
    wanted = re.compile(r'Acquire::(https?::Proxy(::\S+)?|Check-[\w-]+) ".+";', re.IGNORECASE)
    return [line for line in output("apt-config", "dump").splitlines() if wanted.fullmatch(line)]


def _assignments(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _assignments(f"{key}.{json.dumps(name)}", inner)
    else:
        yield f"{key} = {json.dumps(value)}\n"


def cargo_settings() -> str:
    """The part of the host's cargo configuration that says where crates come from."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    for path in (home / "config", home / "config.toml"):
        if path.is_file():
            settings = tomllib.loads(path.read_text())
            return "".join(
                line
                for table in CARGO_TABLES
                for line in _assignments(table, settings.get(table, {}))
            )
    return ""


def carry_settings(root: Path, cargo_home: Path) -> dict[str, str]:
    """Copy the settings into `root`, whose /run is private, and return its environment."""
    environment = {k: v for k, v in os.environ.items() if not HOST_ONLY.fullmatch(k)}

    bundle = os.environ.get("CARGO_HTTP_CAINFO") or ssl.get_default_verify_paths().cafile
    bundle = bundle or "/etc/ssl/certs/ca-certificates.crt"
    if os.path.isfile(bundle):
        shutil.copyfile(bundle, root / CERTIFICATES.relative_to("/"))
        for name in (
            "CARGO_HTTP_CAINFO",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "PIP_CERT",
            "REQUESTS_CA_BUNDLE",
            "SSL_CERT_FILE",
        ):
            environment[name] = str(CERTIFICATES)

    pip_files = (
        os.environ.get("PIP_CONFIG_FILE", ""),
        Path.home() / ".config/pip/pip.conf",
        Path.home() / ".pip/pip.conf",
        "/etc/pip.conf",
    )
    if pip_file := next((p for p in pip_files if os.path.isfile(p)), None):
        shutil.copyfile(pip_file, root / PIP_SETTINGS.relative_to("/"))
        environment["PIP_CONFIG_FILE"] = str(PIP_SETTINGS)

    cargo_home.mkdir(exist_ok=True)
    fresh = cargo_home / f"config.{os.getpid()}"
    fresh.write_text(cargo_settings())
    fresh.replace(cargo_home / "config.toml")
    return environment
