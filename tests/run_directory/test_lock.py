import pytest

from sparkvec.errors import LockLostError
from sparkvec.run_directory.lock import RunLock, list_lock_ids
from sparkvec.storage.paths import StoragePath


def test_acquire_takes_lock_from_older_holder(tmp_path):
    root = StoragePath.from_uri(tmp_path)
    locks = [RunLock.acquire(root) for _ in range(12)]
    locks[-1].check_held()
    for lock in locks[:-1]:
        with pytest.raises(LockLostError, match=str(tmp_path)):
            lock.check_held()


def test_release_returns_lock_to_previous_holder(tmp_path):
    root = StoragePath.from_uri(tmp_path)
    older_lock, newer_lock = RunLock.acquire(root), RunLock.acquire(root)
    newer_lock.release()
    older_lock.check_held()
    assert list_lock_ids(root) == [older_lock.lock_id]


def test_check_held_fails_after_staging_directory_is_deleted(tmp_path):
    root = StoragePath.from_uri(tmp_path)
    lock = RunLock.acquire(root)
    (root / "_sparkvec").delete()
    with pytest.raises(LockLostError):
        lock.check_held()
