"""Checks on the servers that standalone.py and yarn.py start on 127.0.0.1."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"
REPOSITORY = Path(__file__).absolute().parents[1]


def wait_for_port(port, server):
    for _ in range(900):
        if server.poll() is not None:
            sys.exit(f"The server for port {port} exited with status {server.returncode}.")
        with socket.socket() as client:
            if client.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.2)
    sys.exit(f"No server is listening on port {port} after 180 s.")


def list_public_listeners():
    """The addresses other than loopback on which this process's descendants listen."""
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            addresses |= {item.laddr for item in process.net_connections() if item.status == psutil.CONN_LISTEN}
    return [address for address in addresses if address.ip.removeprefix("::ffff:") not in (HOST, "::1")]


def run_storage_tests(directory_uri):
    command = [sys.executable, "-m", "pytest", "-q", "tests/storage/test_paths.py", "-k", "real"]
    subprocess.run(command, cwd=REPOSITORY, env=os.environ | {"SPARKVEC_TEST_STORAGE": directory_uri}, check=True)
