"""A PostgreSQL server for the tests alone, on a Unix socket in a temporary folder.

Tests that need it are skipped if none is installed, unless STREAMREG_REQUIRE_POSTGRES is set.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest

USER = "streamreg"
PORT = "5432"  # It only names the socket, as the server does not listen on the network.
_START_SECONDS = 60


def _find_programs():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if found:
        return Path(found).resolve().parent
    if os.environ.get("STREAMREG_REQUIRE_POSTGRES"):
        pytest.fail("STREAMREG_REQUIRE_POSTGRES is set, but PostgreSQL is not installed")
    pytest.skip("PostgreSQL is not installed")


class Server:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._address = ["--host", folder, "--port", PORT, "--username", USER]

    def start(self):
        """The server's process, once it accepts connections."""
        options = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        initdb = [self._programs / "initdb", "data", "--username", USER, "--auth=trust"]
        initdb += ["--encoding=UTF8", "--locale=C.UTF-8", "--no-sync"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        access = f"local all {USER} trust\nlocal all all scram-sha-256\n"
        (self._folder / "data/pg_hba.conf").write_text(access)

        postgres = [self._programs / "postgres", "-D", "data", "-k", self._folder, "-p", PORT]
        postgres += ["--listen_addresses=", "--fsync=off"]
        log = self._folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen(postgres, stderr=output, **options)
        deadline = time.monotonic() + _START_SECONDS
        while subprocess.run([self._programs / "pg_isready", "-q", *self._address]).returncode:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                pytest.fail(f"PostgreSQL did not start:\n{log.read_text()}")
            time.sleep(0.05)
        return process

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        subprocess.run([self._programs / "createdb", *self._address, name], check=True)
        return f"postgresql://{USER}@{quote(str(self._folder), safe='')}:{PORT}/{name}"


@pytest.fixture(scope="session")
def postgres_server():
    """Each of pytest-xdist's workers has a server of its own."""
    programs = _find_programs()
    # pytest's own folders are closed to other users, and can be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="streamreg-postgres-", dir="/tmp") as folder:
        server = Server(programs, Path(folder))
        process = server.start()
        yield server
        process.send_signal(signal.SIGINT)  # Unlike SIGTERM, it does not wait for clients.
        process.wait()


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty database. Its superuser needs no password, but any other role does."""
    return postgres_server.new_database()
