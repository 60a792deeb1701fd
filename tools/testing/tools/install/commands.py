# SPDX-License-Identifier: GPL-2.0
"""What the tests of installing share."""

import subprocess
import tempfile
from pathlib import Path

from ustack_env.cache import CACHE, CHECKOUT
from ustack_env.steps import own_environment


def run(*command, cwd=CHECKOUT, **variables):
    """Run a command that must succeed, and return all that it printed."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env=own_environment() | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise AssertionError(f"{command}: status {done.returncode}\n{done.stdout[-6000:]}")
    return done.stdout


def scratch(test):
    """A folder for the length of a test, on the cache's disk since /tmp may be small."""
    return Path(test.enterContext(tempfile.TemporaryDirectory(dir=CACHE, prefix="scratch-")))


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
