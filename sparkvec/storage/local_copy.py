"""One local copy of a remote file for all the processes of a host."""

import fcntl
import os
import shutil
from pathlib import Path

from sparkvec.storage.paths import StoragePath


def get_local_copy(file: StoragePath, directory: str) -> StoragePath:
    """`file` if it is local, else its copy in `directory`. The file must have a unique name, and never change."""
    if file.is_local:
        return file
    copy = Path(directory, f"sparkvec-{file.name}")
    with open(f"{copy}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the first process downloads, and the others wait
        if not copy.exists():
            partial_copy = Path(f"{copy}.partial")
            partial_copy.touch(0o600)
            with file.open_input_file() as source, partial_copy.open("wb") as target:
                shutil.copyfileobj(source, target, 16 << 20)
            os.replace(partial_copy, copy)
    return StoragePath.from_uri(copy)
