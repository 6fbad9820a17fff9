"""Models estimated from observed transitions."""

import io
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rpi_opt as ro
from rpi_opt import FiniteMDP

LOG = """day,state,action,next_state,cost
1,good,run,good,0
2,good,run,good,1
3,good,run,worn,2
4,worn,repair,good,8
5,good,run,good,2
6,worn,run,worn,3
"""
STEPS = st.lists(
    st.tuples(st.integers(0, 5), st.sampled_from("ab"), st.integers(0, 7), st.integers(-3, 3)),
    min_size=1,
    max_size=15,
)
COLUMNS = ["state", "action", "next_state", "reward"]


def from_text(text, **options):
    return FiniteMDP.from_log(pd.read_csv(io.StringIO(text)), 0.9, **options)


def test_frequencies_mean_costs_and_only_the_actions_seen():
    mdp = from_text(LOG)
    assert mdp.transitions.toarray().tolist() == [[0.75, 0.25], [0, 1], [1, 0]]
    np.testing.assert_array_equal(mdp.costs, [[1.25, np.nan], [3, 8]])
    assert mdp.counts.values.tolist() == [[4, 0], [1, 1]]
    assert (-mdp.outcomes().reward).tolist() == [1, 2, 3, 8]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(STEPS, st.randoms())
def test_rows_or_counts_in_any_order_give_the_frequencies_of_what_goes_on(steps, random):
    kept = steps
    while kept != (going := [step for step in kept if step[2] in {s for s, *_ in kept}]):
        kept = going
    counted = pd.DataFrame(
        [(*s, n) for s, n in Counter(steps).items()], columns=[*COLUMNS, "count"]
    )
    for frame in pd.DataFrame(steps, columns=COLUMNS), counted:
        frame = frame.iloc[random.sample(range(len(frame)), len(frame)), ::-1]
        if not kept:
            with pytest.raises(ro.ModelError, match="No row is left"):
                FiniteMDP.from_log(frame, 0.9, never_left="drop")
            continue
        mdp = FiniteMDP.from_log(frame, 0.9, never_left="drop")
        assert mdp.pair_counts.sum() == len(kept)
        for pair, chances in enumerate(mdp.transitions.toarray()):
            own = mdp.states[mdp.pairs.state[pair]], mdp.actions[mdp.pairs.action[pair]]
            rows = [step for step in kept if step[:2] == own]
            expected = [Fraction(sum(r[2] == s for r in rows), len(rows)) for s in mdp.states]
            assert chances.tolist() == pytest.approx(expected, abs=1e-15)
            assert mdp.step_rewards[pair] == pytest.approx(np.mean([row[3] for row in rows]))


def test_three_ways_with_a_state_that_is_never_left():
    log = "s,a,sp,r\nup,go,up,1\nup,go,down,1"
    with pytest.raises(ro.ModelError, match=r"'down' in row 1 .*terminal=.*never_left='drop'"):
        from_text(log)
    for options, value in [
        ({"never_left": "end"}, 1 / 0.55),
        ({"never_left": "drop"}, 10),
        ({"terminal": {"down": -10}}, (1 - 4.5) / 0.55),
    ]:
        assert ro.solve(from_text(log, **options)).values.sel(state="up") == pytest.approx(value)


def test_counts_of_zero_are_not_seen_and_rewards_may_list_more_pairs():
    counts = "state,action,next_state,count\n0,a,0,3\n0,a,9,0\n0,b,0,0"
    rewards = {"state": [0, 0, 5], "action": ["a", "b", "a"], "reward": [2, 7, 7]}
    mdp = from_text(counts, rewards=rewards)
    assert (mdp.states.tolist(), mdp.actions.tolist(), mdp.rewards.item()) == ([0], ["a"], 2)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".nc", ".npz"])
def test_counts_survive_files(suffix, tmp_path):
    (tmp_path / "log.csv").write_text(LOG + "7,worn,run,sold,0")
    mdp = ro.read_mdp(tmp_path / "log.csv", 0.9, log=True, terminal={"sold": -4})
    ro.write_mdp(mdp, tmp_path / f"model{suffix}")
    again = ro.read_mdp(tmp_path / f"model{suffix}", 0.9)
    xr.testing.assert_identical(again.counts, mdp.counts)
    assert again.counts.values.tolist() == [[4, 0], [2, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG, {"log": False}, "no probability column.*from_log"),
        ("s, a, sp, r\n0, 0, 0, 1", {"log": False}, "no probability column.*from_log"),
        (LOG.replace("day", "n"), {}, "column 'n' .* call it count"),
        (LOG.replace("day", "probability"), {}, "column 'probability' .* call it count"),
        (LOG.replace("day", "count").replace("\n6", "\n-6"), {}, "count in line 7 is -6"),
        (LOG.replace("5,good,run", "5,good,Run"), {}, "'Run' in line 6 looks like 'run'"),
        (LOG.replace("good,1", "Good,1"), {"never_left": "end"}, "'Good' in line 3 looks like"),
        (LOG.replace("5,good,run", "5,good,NA"), {}, "action in line 6 is 'NA'"),
        (LOG.replace("good,8", "good,inf"), {}, "cost observed in line 5 is infinite"),
        (LOG, {"never_left": "stay"}, "refuse, end, drop"),
        (LOG, {"never_left": "end", "log": False}, "applies to a log"),
        ("x,y,action,next_x,next_yy,cost\n0,0,a,0,0,1", {}, "'next_yy' has no twin"),
    ],
)
def test_a_fault_names_the_cause(text, options, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(ro.InputError, match=message):
        ro.read_mdp(tmp_path / "log.csv", 0.9, **{"log": True} | options)
