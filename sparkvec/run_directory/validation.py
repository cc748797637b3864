"""The checks that reject a command which would destroy something in its output directory."""

from collections.abc import Iterable, Mapping

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import MANIFEST_NAME, STAGING_DIRECTORY, Json, Manifest, StageSpec, read_manifest
from sparkvec.storage.paths import StoragePath

_FINGERPRINT_DESCRIPTIONS = frozendict(corpus_fingerprint="another corpus", init_fingerprint="another --init")


def require_directory(root: StoragePath) -> None:
    if root.get_info().is_file:
        raise SparkvecError(f"{root} is a file. Set --out to a new or empty directory.")


def build_conflict_error(root: StoragePath, stored_key: Json, requested_key: Json) -> SparkvecError:
    differences = ", ".join(
        _FINGERPRINT_DESCRIPTIONS.get(name) or f"{name} = {stored_key.get(name)!r}, not {requested_key.get(name)!r}"
        for name in stored_key | requested_key
        if stored_key.get(name) != requested_key.get(name)
    )
    return SparkvecError(
        f"{root} holds a different run ({differences}). Repeat that run's command, choose another --out, or add "
        "--overwrite to replace it."
    )


def _create_manifest(root: StoragePath, artifact_type: str, overwrite: bool) -> Manifest:
    names = {path.name for path, _ in root.list_entries()} - {STAGING_DIRECTORY}
    if MANIFEST_NAME in names:
        raise SparkvecError(f"{root / MANIFEST_NAME} is not a sparkvec manifest. Choose another --out.")
    if not overwrite and any(not name.startswith(".") for name in names):
        raise SparkvecError(
            f"{root} already holds files that sparkvec did not write. Set --out to a new or empty directory, or add "
            "--overwrite to write beside them."
        )
    return Manifest(artifact_type)


def _check_unmanaged_files(root: StoragePath, manifest: Manifest, output_names: Iterable[str]) -> None:
    managed_names = manifest.get_published_names()
    if manifest.publication:
        managed_names.update(manifest.publication.obsolete_files)
    for file in (file for name in output_names for file in (root / name).list_files()):
        if file.relative_to(root) not in managed_names and not file.name.startswith("."):
            raise SparkvecError(f"{file} was not written by sparkvec. Move it, or choose another --out.")


def _check_stage_conflicts(root: StoragePath, manifest: Manifest, specs: Mapping[str, StageSpec]) -> None:
    for name, spec in specs.items():
        for stored_spec in manifest.list_specs(name):
            if stored_spec.cache_key != spec.cache_key:
                raise build_conflict_error(root, stored_spec.cache_key, spec.cache_key)


def validate_directory(
    root: StoragePath, artifact_type: str, specs: Mapping[str, StageSpec], output_names: Iterable[str], overwrite: bool
) -> Manifest:
    """Return the manifest of `root`, or a new one, if a command with these `specs` may write there."""
    require_directory(root)
    manifest = read_manifest(root) or _create_manifest(root, artifact_type, overwrite)
    if manifest.artifact_type != artifact_type:
        raise SparkvecError(f"{root} holds a sparkvec {manifest.artifact_type} directory. Choose another --out.")
    _check_unmanaged_files(root, manifest, output_names)
    if not overwrite:
        _check_stage_conflicts(root, manifest, specs)
    if manifest.pending and manifest.pending.checkpoint and manifest.pending.target_stage not in specs:
        raise SparkvecError(f"{root} holds unfinished training. Finish it, or choose another --out.")
    return manifest
