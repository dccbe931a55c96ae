import zipfile

import pytest
import torch

from lightning_coral.archives import check_archive
from lightning_coral.ordinal.bins.fit_data import read_fit_data

VALUES = torch.arange(1.0, 9.0)


@pytest.fixture
def path(tmp_path):
    torch.save({"rri_chunks": [VALUES]}, tmp_path / "a.pt")
    return tmp_path / "a.pt"


def passes(path):
    try:
        check_archive(path)
    except ValueError as error:
        assert f"{path} is cut off or damaged" in str(error)
        return False
    return True


def test_no_damaged_byte_changes_what_torch_loads(path):
    whole = path.read_bytes()
    assert passes(path)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        if passes(path):
            try:
                loaded = torch.load(path, weights_only=True)
            except RuntimeError:
                continue
            assert loaded["rri_chunks"][0].equal(VALUES), at


def test_a_cut_off_file_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 13):
        path.write_bytes(whole[:size])
        assert not passes(path)


def test_zeros_deep_in_a_large_tensor_are_found_in_fit_data(path):
    torch.save({"rri_chunks": [torch.ones(500_000)]}, path)
    with path.open("r+b") as file:
        file.seek(1_500_000)
        file.write(bytes(4))
    with pytest.raises(ValueError, match=r"a\.pt .* damaged"):
        read_fit_data(path)


def test_files_without_checksums_pass(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(VALUES, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert passes(path)
    torch.save(VALUES, path, _use_new_zipfile_serialization=False)
    assert passes(path)


def test_an_archive_that_was_compressed_again_passes(path):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("b.pt"), "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert read_fit_data(path.with_name("b.pt"))[0][0].equal(VALUES)
