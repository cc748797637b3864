"""Moving committed files from the staging directory to their published names.

The manifest records each file's checksum before anything moves. A file's state is then decided by its content,
never by a failed call, so every step can be repeated and nothing is deleted before its replacement is verified.
"""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import Manifest, Publication, StageRecord
from sparkvec.storage.paths import StoragePath

_CHECKSUM_BYTES = 1 << 16


def _compute_checksum(path: StoragePath) -> str:
    """The size, and a CRC of the first and last bytes. It distinguishes a file from the one that it replaces."""
    with path.open_input_file() as file:
        size = file.size()
        sample_size = min(size, _CHECKSUM_BYTES)
        sample = file.read_at(sample_size, 0) + file.read_at(sample_size, size - sample_size)
    return f"{size}-{zlib.crc32(sample):08x}"


def _map_files[R](function: Callable[[str, str], R], root: StoragePath, files: dict[str, str]) -> list[R]:
    """Call `function(name, source)` for each file; concurrently on remote storage, where latency dominates."""
    with ThreadPoolExecutor(1 if root.is_local else 16) as pool:
        return list(pool.map(function, files, files.values()))


def _list_staged_files(stages: Iterable[StageRecord]) -> dict[str, str]:
    return {name: source for stage in stages for name, source in stage.files.items() if source != name}


def plan_publication(root: StoragePath, manifest: Manifest, stages: dict[str, StageRecord]) -> Publication:
    """Verify that the staged files of `stages` are readable, and list the published files that they make obsolete."""
    staged_files = _list_staged_files(stages.values())
    checksums = _map_files(lambda _, source: _compute_checksum(root / source), root, staged_files)
    obsolete_files = manifest.get_published_names().difference(*(stage.files for stage in stages.values()))
    return Publication(dict(zip(staged_files, checksums, strict=True)), sorted(obsolete_files))


def resolve_file(root: StoragePath, name: str, source: str, publication: Publication | None) -> StoragePath:
    """The current path of a file. After an interrupted publication, that is `source` or `name`."""
    if source == name or publication is None:
        return root / source
    checksum = publication.checksums.get(name)  # format 1 recorded none
    for path in (root / source, root / name):
        with suppress(FileNotFoundError):
            if checksum in (_compute_checksum(path), None):
                return path
    raise SparkvecError(f"Cannot read {root / name}, or its staged copy {source}. Check the storage, and try again.")


def apply_publication(root: StoragePath, manifest: Manifest) -> None:
    """Move and delete the files of `manifest.publication`, and update `manifest` to match. Idempotent."""
    publication = manifest.publication
    assert publication

    def move_file(name: str, source: str) -> None:
        target = root / name
        if resolve_file(root, name, source, publication) != target:
            (root / source).restrict_permissions(target.get_permissions())
            (root / source).move_to(target)
            if publication.checksums.get(name) not in (_compute_checksum(target), None):
                raise SparkvecError(f"{target} changed while it was published. Run the same command again.")

    _map_files(move_file, root, _list_staged_files(manifest.stages.values()))
    for name in publication.obsolete_files:
        (root / name).delete()
    for directory in {(root / name).parent for name in publication.obsolete_files}:
        names = {path.relative_to(root) for path, _ in directory.list_entries()}
        if remaining_names := names.intersection(publication.obsolete_files):
            raise SparkvecError(f"Cannot delete {root / min(remaining_names)}. Run the same command again.")
        directory.delete_if_empty()
    for stage in manifest.stages.values():
        stage.files = {name: name for name in stage.files}
    manifest.publication = None
