"""Checking the files of `torch.save`. They are zip archives with checksums, but `torch.load` does not compare those."""

import stat
import zlib
from pathlib import Path
from zipfile import ZIP_STORED, BadZipFile, ZipFile

from torch.serialization import MAGIC_NUMBER

from lightning_coral.files import RemotePath

_PLAIN_PICKLE = MAGIC_NUMBER.to_bytes(10, "little")  # near the start of the format that torch wrote before 1.6


def check_archive(path: Path | RemotePath) -> None:
    """Check that a file of `torch.save` is as it was written.

    Of a file that was saved with torch's checksums switched off, only the directory can be checked. A file in torch's
    old format, which is no zip archive, passes unchecked.

    Args:
        path: The file to check.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is cut off or damaged.
    """
    with path.open("rb") as file:
        if _PLAIN_PICKLE in file.read(32):
            return
        try:
            with ZipFile(file) as archive:
                _check_records(archive)
        except (BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError) as error:
            raise ValueError(
                f"{path} is cut off or damaged, or was not written by `torch.save` ({error!r}). "
                "Check the path, and copy or make the file again."
            ) from error


def _check_records(archive: ZipFile) -> None:
    records = archive.infolist()
    if not records:
        raise BadZipFile("it holds nothing")
    for record in records:
        # No checksum covers the directory, and torch trusts two of its fields that `zipfile` can do without.
        has_wrong_size = record.compress_type == ZIP_STORED and record.file_size != record.compress_size
        is_marked_as_folder = record.file_size and record.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY
        if has_wrong_size or is_marked_as_folder:
            raise BadZipFile(f"bad directory entry for {record.filename!r}")
    has_checksums = any(record.CRC for record in records)
    if has_checksums and (name := archive.testzip()):
        raise BadZipFile(f"bad checksum or header for {name!r}")
