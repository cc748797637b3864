import pytest

from sparkvec.errors import LockLostError, SparkvecError
from sparkvec.run_directory.manifest import CheckpointMetadata, StageSpec
from sparkvec.run_directory.reader import RunReader
from sparkvec.run_directory.writer import acquire_run_directory
from tests.support import snapshot_directory

CHECKPOINT_METADATA = CheckpointMetadata({"replicas": 1, "rounds": 5}, 1, [], completed_round_count=3)


def acquire(directory, version=1, overwrite=False, artifact_type="run"):
    specs = {name: StageSpec({"version": version}, {"stage": name}) for name in ("first", "second")}
    return acquire_run_directory(directory, specs, list(specs), overwrite, artifact_type)


def write_file(writer, content):
    path = writer.allocate_job_directory() / "file"
    path.write_bytes(content)
    return path


def publish_stages(writer, content):
    for name in writer.specs.keys() - writer.stages.keys():
        writer.commit_stage(name, {f"{name}/file": write_file(writer, content)})
    writer.publish()


def test_publish_records_settings_for_each_stage(tmp_path):
    with acquire(tmp_path) as writer:
        publish_stages(writer, b"a")
    reader = RunReader.try_open(tmp_path)
    assert [reader.get_settings(name) for name in reader.stages] == [{"stage": "first"}, {"stage": "second"}]
    assert set(snapshot_directory(tmp_path)) == {"manifest.json", "first/file", "second/file"}


def test_acquire_reuses_stages_and_checkpoint_after_interrupt(tmp_path):
    with pytest.raises(KeyboardInterrupt), acquire(tmp_path) as writer:
        writer.commit_stage("first", {"first/file": write_file(writer, b"a")})
        writer.save_checkpoint({"state": write_file(writer, b"b")}, CHECKPOINT_METADATA)
        write_file(writer, b"unreferenced")
        raise KeyboardInterrupt
    with acquire(tmp_path) as writer:
        assert list(writer.stages) == ["first"] and writer.checkpoint.metadata == CHECKPOINT_METADATA
        assert sorted(snapshot_directory(tmp_path / "_sparkvec/jobs").values()) == [b"a", b"b"]


def test_overwrite_keeps_published_files_until_publication(tmp_path):
    with acquire(tmp_path) as writer:
        publish_stages(writer, b"old")
    with acquire(tmp_path, version=2, overwrite=True) as writer:
        writer.commit_stage("first", {"first/file": write_file(writer, b"new")})
        assert RunReader.try_open(tmp_path).list_files("first")[0].read_bytes() == b"old"
        publish_stages(writer, b"new")
    assert (tmp_path / "first/file").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("options", "message"), [({"version": 2}, "version = 1, not 2"), ({"artifact_type": "report"}, "run")]
)
def test_rejected_command_does_not_stop_running_one(tmp_path, options, message):
    with acquire(tmp_path) as writer:
        with pytest.raises(SparkvecError, match=message), acquire(tmp_path, **options):
            pass
        publish_stages(writer, b"a")


def test_commit_fails_after_takeover(tmp_path):
    with pytest.raises(LockLostError), acquire(tmp_path) as older_writer:
        with acquire(tmp_path) as newer_writer:
            publish_stages(newer_writer, b"newer")
        publish_stages(older_writer, b"older")
    assert (tmp_path / "second/file").read_bytes() == b"newer"


def test_invalid_input_leaves_no_directory(tmp_path):
    with pytest.raises(SparkvecError, match="invalid"), acquire(tmp_path / "out") as writer:
        write_file(writer, b"a")
        raise SparkvecError("invalid")
    assert not (tmp_path / "out").exists()
