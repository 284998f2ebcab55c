import io
import tarfile

import pytest

from daliload.building.tars import member_blocks, tar_file


@pytest.mark.parametrize("name", ["a.jpg", "é/猫.txt", "x" * 100, "x" * 101, "é" * 51])
@pytest.mark.parametrize("size", [0, 1, 512, 70_001])
def test_the_bytes_are_those_that_tarfile_writes(tmp_path, name, size):
    content = b"z" * size
    info = tarfile.TarInfo(name)
    info.size = size
    with tarfile.open(tmp_path / "theirs.tar", "w", format=tarfile.GNU_FORMAT) as theirs:
        theirs.addfile(info, io.BytesIO(content))
    with tar_file(tmp_path / "ours.tar") as ours:
        ours.writelines(member_blocks(name, content))
    assert (tmp_path / "ours.tar").read_bytes() == (tmp_path / "theirs.tar").read_bytes()
