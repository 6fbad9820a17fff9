"""`from_function(vectorized=True)` beside Storm's builder, on models of ten million outcomes."""

import tempfile
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from harness import Row, agree, seconds, timed

import rpi_opt as ro

SPEEDS = list(product([0.2, 0.35], repeat=2))
# Which queue each of two servers works on, and the rate of each queue (de Farias and Van Roy).
PICKS, RATES = list(product((0, 3), (1, 2))), np.array([0.12, 0.12, 0.28, 0.28])


def tandem(top=799):
    """Two queues in series. Each server works slowly, or fast at a price."""

    def step(state, action):
        (x, y), (first, second) = state, action
        cost = x + 2 * y + 10 * (first + second)
        passes = (x > 0) & (y < top)
        yield 0.28, (np.minimum(x + 1, top), y), cost
        yield first, (x - passes, y + passes), cost
        yield second, (x, np.maximum(y - 1, 0)), cost
        yield 0.72 - first - second, (x, y), cost

    commands = [
        f"[a{i}] true -> 0.28:(x'=min(x+1,{top})) + {a}:(x'=x-passes)&(y'=y+passes)"
        f" + {b}:(y'=max(y-1,0)) + {0.72 - a - b:.2f}:true;"
        for i, (a, b) in enumerate(SPEEDS)
    ]
    costs = [f"[a{i}] true: x+2*y+{10 * (a + b):.1f};" for i, (a, b) in enumerate(SPEEDS)]
    formulas = [f"formula passes = (x>0 & y<{top}) ? 1 : 0;"]
    return ((0, 0), SPEEDS, step), _prism("xy", top, formulas, commands, costs)


def network(top=26):
    """Four queues and two servers, with jobs that go from 0 to 1 and from 2 to 3."""

    def step(state, action):
        a, b, c, d = state
        cost = a + b + c + d
        yield 0.08, (np.minimum(a + 1, top), b, c, d), cost
        yield 0.08, (a, b, np.minimum(c + 1, top), d), cost
        moved, left = (action[0] == 0) & (a > 0) & (b < top), (action[0] == 3) & (d > 0)
        yield RATES[action[0]], (a - moved, b + moved, c, d - left), cost
        moved, left = (action[1] == 2) & (c > 0) & (d < top), (action[1] == 1) & (b > 0)
        yield RATES[action[1]], (a, b - left, c - moved, d + moved), cost
        yield 0.84 - RATES[action[0]] - RATES[action[1]], state, cost

    serve = ["(a'=a-ab)&(b'=b+ab)", "(b'=max(b-1,0))", "(c'=c-cd)&(d'=d+cd)", "(d'=max(d-1,0))"]
    commands = [
        f"[] true -> 0.08:(a'=min(a+1,{top})) + 0.08:(c'=min(c+1,{top})) + {RATES[i]}:{serve[i]}"
        f" + {RATES[j]}:{serve[j]} + {0.84 - RATES[i] - RATES[j]:.2f}:true;"
        for i, j in PICKS
    ]
    formulas = [f"formula {x}{y} = ({x}>0 & {y}<{top}) ? 1 : 0;" for x, y in ("ab", "cd")]
    return ((0,) * 4, PICKS, step), _prism("abcd", top, formulas, commands, ["true: a+b+c+d;"])


def lost_sales(top=39, orders=10, demands=25):
    """Stock and three orders on their way. We keep each outcome's cost, and Storm only the mean."""

    def step(state, order):
        x, a, b, c = state
        for demand in range(demands):
            left = np.maximum(x - demand, 0)
            cost = left + 4 * np.maximum(demand - x, 0)
            yield 1 / demands, (np.minimum(left + a, top), b, c, order), cost

    sales = [f"1/{demands}:(x'=min(max(x-{d},0)+a,{top}))&(a'=b)&(b'=c)" for d in range(demands)]
    commands = [
        "[] true -> " + " + ".join(f"{sale}&(c'={order})" for sale in sales) + ";"
        for order in range(orders)
    ]
    cost = "+".join(f"max(x-{d},0)+4*max({d}-x,0)" for d in range(demands))
    text = _prism("xabc", top, [], commands, [f"true: ({cost})/{demands};"])
    return ((0,) * 4, range(orders), step), text


def _prism(names, top, formulas, commands, costs):
    variables = [f"{name}: [0..{top}] init 0;" for name in names]
    module = ["module model", *variables, *commands, "endmodule"]
    return "\n".join(["mdp", *formulas, *module, 'rewards "cost"', *costs, "endrewards"])


def _storm(text):
    import stormpy

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.prism")
        path.write_text(text)
        program = stormpy.parse_prism_program(str(path))
    wanted = stormpy.parse_properties('R{"cost"}min=? [C<=5]', program)
    spent, built = timed(partial(stormpy.build_model, program, wanted), 2)
    cost = stormpy.model_checking(built, wanted[0]).get_value(built.initial_states[0])
    return spent, np.array([built.nr_states, built.nr_choices, built.nr_transitions, cost])


def build():
    models = {"two queues": tandem, "four queues": network, "lost sales": lost_sales}
    for name, model in models.items():
        rules, text = model()
        make = partial(ro.FiniteMDP.from_function, *rules, 1, minimise=True, vectorized=True)
        ours, mdp = timed(make, 2)
        work = f"`from_function`, vectorized: {name}, {mdp.n_states:,} states"
        if not find_spec("stormpy"):
            yield Row(work, seconds(ours), "stormpy is not installed", "", "1.3 s", ours <= 1.3)
            continue
        values = np.zeros(mdp.n_states)
        for _ in range(5):
            values = mdp.pairs.by_state.max(mdp.pairs.backup(values))
        facts = mdp.n_states, mdp.n_pairs, mdp.transitions.nnz, mdp.user_return(values)
        theirs, expected = _storm(text)
        agree(np.array(facts), expected, 1e-9, name)
        ratio = theirs / ours
        yield Row(
            work, seconds(ours), f"Storm {seconds(theirs)}", f"{ratio:.3g}x", "2x", ratio >= 2
        )
