"""Building factored models, their policies, and what is refused."""

import json
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import rpi_opt as ro


def pump(works, action):
    up = 1.0 if action == "fix" else 0.9 * works
    return [(up, 1, works), (1 - up, 0, works)]


def pumps(count=3, **options):
    part = ro.Part([0, 1], ["run", "fix"], pump)
    return ro.FactoredMDP({f"pump {i}": part for i in range(count)}, 0.9, **options)


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([(0.5, 0, 1)], "sum to 0.5"),
        ([(1, "borken", 1)], "next state 'borken'"),
        ([(1, 0, np.nan)], "finite payment"),
        ([(1.5, 0, 1), (-0.5, 1, 1)], "probability from 0 to 1"),
        ([(1, 0)], r"must yield \(probability"),
        ([(1, 0, 1, True)], r"must yield \(probability"),
        ([(1, [0], 1)], "unhashable"),
        (None, "not iterable"),
    ],
)
def test_a_bad_step_is_refused_by_part_state_and_action(outcomes, cause):
    def step(works, action, other):
        return outcomes if (works, action, other) == (1, "fix", 0) else pump(works, action)

    parts = {"a": ro.Part([0, 1], ["run"], pump), "b": ro.Part([0, 1], ["run", "fix"], step, ["a"])}
    place = r"Part 'b': in state 1, with parents in \(0,\), action 'fix': .*"
    with pytest.raises(ro.ModelError, match=place + cause):
        ro.FactoredMDP(parts, 0.9)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ro.Part([0, 0], ["run"], pump), "states must be distinct"),
        (lambda: ro.Part([0, 1], {"run", "fix"}, pump), "actions must be a list, in order"),
        (lambda: ro.Part([0, 1], ["run"], pump, "left"), "parents must be a list"),
        (lambda: ro.FactoredMDP({"a": ro.Part([0], [0], pump, ["b"])}, 0.9), "parent 'b'"),
        (lambda: ro.FactoredMDP({"a": 3}, 0.9), "must be a Part or a FiniteMDP"),
        (lambda: ro.mdps.fleet(discount=1), "discount of at most"),
        (lambda: pumps(budget=-1), "budget"),
        (lambda: pumps(initial=(0, 1)), "each of the 3 parts"),
        (lambda: pumps(initial={"pump 0": 2}), "'pump 0' has no state 2"),
        (lambda: pumps(initial={"pump 0": {0: 0.5}}), "not a distribution"),
        (lambda: ro.mdps.fleet().flatten(), "The flattened model"),
        (lambda: ro.rpi(pumps(), [("pump 0", "pump 9")]), "'pump 9', which is not a part"),
        (lambda: ro.rpi(pumps(), ("pump 0", "pump 1")), "list of tuples"),
        (lambda: ro.rpi(pumps(), norm=ro.LInf()), "does not take norm"),
        (lambda: ro.rpi(pumps(), gap=1), "does not take gap"),
        (lambda: ro.rpi(ro.mdps.fleet(), [tuple(f"m{i}" for i in range(9))]), "limit is 2,000"),
        (lambda: ro.solve(pumps()), "flatten"),
        (lambda: ro.features.polynomial(pumps(), 2), "tuples of part names"),
        (lambda: ro.features.aggregation(pumps(100), 2), "tuples of part names"),
        (lambda: ro.certify(pumps(), lambda state: 1), "takes a part's name"),
        (lambda: ro.certify(pumps(), lambda name, state: "fix"), "finite priority"),
        (lambda: ro.certify(pumps(), lambda name, state: (1, "mend")), r"are \['fix'\]"),
        (lambda: ro.simulate(pumps(budget=1), lambda state: ["fix"] * 3), "budget of 1"),
        (lambda: ro.simulate(pumps(), lambda name, state: 1), r"mdp.ranking\(rule\)"),
        (lambda: ro.simulate(pumps(), pumps(4).ranking(lambda *_: 1)), "other parts"),
        (
            lambda: ro.FactoredMDP(dict.fromkeys("ab", ro.mdps.machine_replacement()), 0.9, 1),
            "Parts 'a', 'b' have states where their first action",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, cause):
    with pytest.raises(ro.InputError, match=cause):
        make()


def test_a_wide_model_is_refused_with_its_width_the_limit_and_the_parts():
    grid = {
        (x, y): [(x - 1, y)] * (x > 0) + [(x, y - 1)] * (y > 0)
        for x in range(25)
        for y in range(25)
    }
    with pytest.raises(ro.ModelError, match=r"width of \d+.*limit is 33,554,432.*parts \(\d+, "):
        ro.rpi(ro.mdps.sysadmin(grid))


def test_listed_models_as_parts_keep_their_values():
    moves = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
    exits = ro.FiniteMDP(moves, [[1, 0], [0, 0], [0, 0]], 0.5, terminal={1: -4, 2: 3})
    ends = ro.FiniteMDP.from_function(
        "on", ["go"], lambda s, a: [(0.5, "on", 2), (0.5, "on", 6, True)], 0.9, minimise=True
    )
    given = {"exits": exits, "ends": ends, "ageing": ro.mdps.machine_replacement()}
    mdp = ro.FactoredMDP(given, 0.9)
    alone = {name: m.sign * ro.solve(m.with_discount(0.9)).values for name, m in given.items()}
    certificate = ro.rpi(mdp).certificate
    for state in (0, "on", 5), (1, "on", 1), (2, "on", 3):
        total = sum(float(v.sel(state=s)) for v, s in zip(alone.values(), state, strict=True))
        assert certificate.lower(state) == pytest.approx(total, abs=0.01)
        assert certificate.upper(state) == pytest.approx(total, abs=0.01)
    assert certificate.policy((0, "on", 5))[2] == "replace"


def test_states_and_starts_are_matched_by_name():
    mdp = pumps(budget=1, initial={"pump 2": {1: 0.25, 0: 0.75}, "pump 0": 1})
    assert mdp.flatten().initial.values.tolist() == [0, 0, 0, 0, 0.375, 0.125, 0.375, 0.125]
    policy = mdp.ranking(lambda name, works: not works)
    state = {"pump 2": 0, "pump 0": 1, "pump 1": 1}
    assert policy(pd.Series(state).to_xarray()) == policy(state)
    assert mdp.flatten().coordinates.columns.tolist() == ["pump 0", "pump 1", "pump 2"]
    shuffled = namedtuple("State", ["m1", "m0"])(m1=3, m0=0)
    assert ro.mdps.fleet(2, 1).ranking(lambda name, wear: wear)(shuffled) == ("run", "repair")
    assert policy(state) == policy(pd.Series(state)) == policy((1, 1, 0)) == ("run", "run", "fix")


def test_a_person_who_follows_the_table_gets_the_policy():
    mdp = ro.mdps.sysadmin({"a": ["c"], "b": ["a"], "c": ["b", "a"], "d": []}, budget=2)
    result = ro.rpi(mdp, [], true_return=False)
    for state in mdp.flatten().states:
        facts = {f"{name} is {up}" for name, up in zip(mdp.names, state, strict=True)}
        served = [
            line["part"]
            for line in result.to_frame().to_dict("records")
            if {f"{line['part']} is {line['state']}", *line["while"].split(", ")} - {""} <= facts
        ][:2]
        assert result.policy(state) == tuple("reboot" if n in served else "wait" for n in mdp.names)


def test_simulation_covers_the_exact_value_for_a_ranking_and_for_a_function():
    mdp = ro.mdps.sysadmin(4, discount=0.8)
    ranking = mdp.ranking(lambda name, up, parent: not up)
    exact = float(mdp.flatten().evaluate(ranking).mean())
    runs = [ro.simulate(mdp, ranking, 200, seed) for seed in range(40)]
    assert sum(run.interval[0] <= exact <= run.interval[1] for run in runs) >= 37
    assert np.mean([run.mean for run in runs]) == pytest.approx(exact, abs=0.1)
    asked = ro.simulate(mdp, lambda state: ranking(state), 10)
    assert asked.mean == ro.simulate(mdp, ranking, 10).mean
    assert set(asked.to_frame()["c2 action"]) == {"wait", "reboot"}


@pytest.mark.parametrize("minimise", [False, True])
def test_a_result_prints_plots_saves_and_loads(minimise, tmp_path):
    def step(state, action, *parents):
        return [
            (c, ("up", s), paid)
            for c, s, paid in pump(state[1] * all(p[1] for p in parents), action)
        ]

    states = [("up", 0), ("up", 1)]
    parts = {
        ("site", 1): ro.Part(states, ["run", "fix"], step, ["=b"]),
        "=b": ro.Part(states, ["run", "fix"], step),
    }
    result = ro.rpi(ro.FactoredMDP(parts, 0.9, 1, minimise, initial=states))
    last = result.history.isel(iteration=-1)
    for caption, value in (
        ("floor", last.lower),
        ("simulated", last.simulated),
        ("ceiling", last.upper),
    ):
        assert f"{float(value):.6g}" in next(
            x for x in repr(result).split("\n") if caption in x[:12]
        )
    assert result.plot().axes[0].get_ylabel() == ("Mean cost" if minimise else "Mean return")
    assert json.loads(result.to_json())["lower"] == result.certificate.mean_lower

    result.save(tmp_path / "run.nc")
    loaded = ro.read_result(tmp_path / "run.nc")
    assert repr(loaded) == repr(result)
    assert loaded.history.equals(result.history)
    assert loaded.features == result.features
    for state in result.mdp.flatten().states:
        assert loaded.policy(state) == result.policy(state)
        assert loaded.certificate.lower(state) == result.certificate.lower(state)
        assert loaded.certificate.upper(state) == result.certificate.upper(state)
    assert ro.simulate(loaded.mdp, loaded).mean == ro.simulate(result.mdp, result.policy).mean
