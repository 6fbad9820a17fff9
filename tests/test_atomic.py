import os

import pytest

from rpi_opt.atomic import atomic_path


@pytest.mark.skipif(os.name != "posix", reason="Only POSIX has these modes.")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (path := tmp_path / "model.csv").touch()
    path.chmod(mode)
    with atomic_path(path) as scratch:
        scratch.write_text("new")
        assert scratch.stat().st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)
