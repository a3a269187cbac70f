"""A PostgreSQL server on the loopback address, for as long as a block runs."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PASSWORD = "s3cr3t/p@ss w%rd"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off the path."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def postgres_server():
    """Gives the URI of an empty database, with its password."""
    # The server refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-N", "-U", "analyst", "-A", "scram-sha-256", "--pwfile=password", "-EUTF8")
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        options = f"-h 127.0.0.1 -p {port} -k '' -F -c TimeZone=Asia/Tokyo"
        run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            yield f"postgresql://analyst:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def connected(uri):
    """A connection that commits each statement."""
    if uri.startswith("sqlite:"):
        from adbc_driver_sqlite.dbapi import connect

        return connect(uri.removeprefix("sqlite:///"), autocommit=True)
    from adbc_driver_postgresql.dbapi import connect

    return connect(uri, autocommit=True)
