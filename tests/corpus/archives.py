"""Zip and tar archives in memory."""

import io
import tarfile
import zipfile


def create_archive(suffix, members):
    """`members` maps each file's name to its bytes."""
    buffer = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return buffer.getvalue()
    compression = "gz" if suffix == ".tgz" else suffix.removeprefix(".tar").lstrip(".")
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
