import os
import signal
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def start(tmp_path, cache):
    """Starts Python in an empty folder, and kills whatever is left at the end."""
    started = []

    def start(arguments, **variables):
        variables = os.environ | {"XDG_CACHE_HOME": str(cache)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [sys.executable, *arguments.split()]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=variables, **pipes))
        return started[-1]

    # A background job ignores Ctrl-C, and what it starts would too.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, usual)
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()
