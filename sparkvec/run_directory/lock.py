"""The run directory's lock. The newest driver holds it, so a killed driver never blocks the next one.

Each driver creates a file named by a fencing token, one higher than any that it sees. It holds the lock while its
file sorts last, and checks that around every commit. This needs no atomic operation from the file system.
"""

import uuid
from dataclasses import dataclass
from typing import Self

from sparkvec.errors import LockLostError
from sparkvec.run_directory.manifest import STAGING_DIRECTORY
from sparkvec.storage.paths import StoragePath

_LOCK_DIRECTORY = f"{STAGING_DIRECTORY}/locks"


def list_lock_ids(root: StoragePath) -> list[str]:
    return [path.name for path, _ in (root / _LOCK_DIRECTORY).list_entries()]


@dataclass(frozen=True)
class RunLock:
    root: StoragePath
    lock_id: str

    @classmethod
    def acquire(cls, root: StoragePath) -> Self:
        tokens = (lock_id.partition("-")[0] for lock_id in list_lock_ids(root))
        fencing_token = max((int(token) for token in tokens if token.isdecimal()), default=0) + 1
        lock = cls(root, f"{fencing_token:06d}-{uuid.uuid4().hex[:12]}")
        (root / _LOCK_DIRECTORY / lock.lock_id).write_bytes(b"")
        return lock

    def check_held(self) -> None:
        """Raise `LockLostError` unless this is still the newest lock."""
        if list_lock_ids(self.root)[-1:] != [self.lock_id]:
            raise LockLostError(f"Another run has taken over {self.root}, so this one stops.")

    def release(self) -> None:
        (self.root / _LOCK_DIRECTORY / self.lock_id).delete()
