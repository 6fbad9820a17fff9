from dataclasses import replace

import numpy as np
import pytest

import rpi_opt as ro
from rpi_opt.cli import main


def verify(answer, folder, *options):
    answer.save(folder / "answer.nc")
    with pytest.raises(SystemExit) as stop:
        main(["verify", str(folder / "answer.nc"), *options])
    return stop.value.code


@pytest.mark.parametrize(
    "make",
    [
        ro.solve,
        lambda mdp: ro.rpi(mdp, gap=1e-6),
        lambda mdp: ro.rpi(mdp, ro.features.tabular(mdp), norm=ro.L1(np.arange(1, 26))),
        lambda mdp: ro.conservative_rpi(mdp, ro.features.random(mdp, 30), max_iterations=2),
    ],
)
def test_a_saved_answer_gets_the_same_report(make, tmp_path, capsys):
    answer = make(ro.mdps.grid_world())
    assert verify(answer, tmp_path, "--exact") == 0
    assert capsys.readouterr().out == f"{ro.verify(answer.mdp, answer, exact=True)}\n"


def test_a_failed_claim_sets_the_exit_status(tmp_path, capsys):
    result = ro.rpi(ro.mdps.forest(), np.eye(6))
    assert verify(replace(result, pair_values=result.pair_values + 1), tmp_path) == 1
    assert "FAILED: membership, feasibility, lower bound" in capsys.readouterr().out


def test_exact_mode_on_a_large_model_is_one_line(tmp_path, capsys):
    assert verify(ro.solve(ro.mdps.chain_walk(65)), tmp_path, "--exact") == 1
    assert capsys.readouterr().err.startswith("Error: Exact mode takes at most 64 states")
