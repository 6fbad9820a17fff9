import re

import pytest

from rpi_opt.cli import main


def test_it_lists_what_each_backend_can_do(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["backends"])
    printed = capsys.readouterr().out
    assert not stop.value.code
    assert re.search(r"daqp +yes +no +no", printed)
    assert re.search(r"cvxpy:CLARABEL +yes +yes +yes", printed)
    assert re.search(r"cvxpy:SCIPY +no +yes +yes", printed)
