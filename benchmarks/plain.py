"""RPI as a user would write it directly on a solver, with the whole matrix or with generated rows.

The loops get every help that such a user could give them. They solve for the increment, which is
what keeps the solvers from failing, stop on a repeated policy as `rpi` does, and keep no history.
"""

import cvxpy as cp
import daqp
import highspy
import numpy as np
from scipy import linalg, sparse

# At its default eta_prox DAQP stops short of the optimum, and runs at d = 500 end elsewhere.
DAQP = {"primal_tol": 1e-9, "eta_prox": 1e-9, "iter_limit": 10**6}


def on_daqp(cost, rows, upper):
    lower, sense = np.full(len(upper), -1e30), np.zeros(len(upper), dtype=np.intc)
    return daqp.solve(None, -cost, rows, upper, lower, sense, **DAQP)[0]


def on_highs(cost, rows, upper):
    solver, size = highspy.Highs(), len(cost)
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "on" if sparse.issparse(rows) else "off")
    rows, free = sparse.csr_array(rows), np.full(size, np.inf)
    solver.addVars(size, -free, free)
    solver.changeColsCost(size, np.arange(size), -cost)
    floor = np.full(len(upper), -np.inf)
    solver.addRows(len(upper), floor, upper, rows.nnz, rows.indptr, rows.indices, rows.data)
    solver.run()
    return np.array(solver.getSolution().col_value)


def on_cvxpy(cost, rows, upper):
    x = cp.Variable(len(cost))
    cp.Problem(cp.Maximize(cost @ x), [rows @ x <= upper]).solve(solver="CLARABEL")
    return x.value


def orthonormal(features):
    """Orthogonal columns with a mean square of 1. Cholesky is the quickest way to them."""
    factor = linalg.cholesky(features.T @ features / len(features))
    return features @ linalg.lapack.dtrtri(factor)[0]


def loop(solve, transitions, rewards, discount, features, policy):
    """The last estimate, from (S·A, S) transitions, (S, A) rewards and (S·A, d) features."""
    (n_states, n_actions), rewards = rewards.shape, rewards.ravel()
    stack = sparse.vstack if sparse.issparse(features) else np.vstack
    f, cost = np.full(len(rewards), rewards.min() / (1 - discount)), features.sum(axis=0)
    first = np.arange(n_states) * n_actions
    chosen = first + policy
    while True:
        slack = np.maximum(rewards + discount * (transitions @ f[chosen]) - f, 0)
        rows = stack([features - discount * (transitions @ features[chosen]), -features])
        upper = np.concatenate([slack / slack.max(), np.zeros(len(f))])
        f = f + slack.max() * (features @ solve(cost / abs(cost).max(), rows, upper))
        best = first + f.reshape(n_states, n_actions).argmax(axis=1)
        better = f[best] > f[chosen] + 1e-7 * slack.max()
        if not better.any():
            return f
        chosen = np.where(better, best, chosen)


def generating_loop(transitions, rewards, discount, features, policy):
    """The same on DAQP, forming only the rows that are broken, and warm-starting each solve."""
    features = orthonormal(features)  # so that the box cuts nothing off
    (n_states, n_actions), rewards = rewards.shape, rewards.ravel()
    (count, size), first = features.shape, np.arange(n_states) * n_actions
    f, cost = np.full(count, rewards.min() / (1 - discount)), features.sum(axis=0)
    chosen, box = first + policy, np.full(size, 2 / (1 - discount))
    while True:
        slack = np.maximum(rewards + discount * (transitions @ f[chosen]) - f, 0)
        upper = np.concatenate([slack / slack.max(), np.zeros(count)])
        followed, new = discount * features[chosen], slack.argpartition(3 * size)[: 3 * size]
        rows, used, x, duals = np.zeros((0, size)), new[:0], np.zeros(size), np.zeros(size)
        while len(new):
            formed, bellman = -features[new % count], new < count
            formed[bellman] = -formed[bellman] - transitions[new[bellman]] @ followed
            rows, used = np.vstack([rows, formed]), np.append(used, new)
            bounds = np.append(box, upper[used]), np.append(-box, np.full(len(used), -1e30))
            warm = {"primal_start": x, "dual_start": np.append(duals, np.zeros(len(new)))}
            sense = np.zeros(size + len(used), dtype=np.intc)
            x, _, _, info = daqp.solve(None, -cost / count, rows, *bounds, sense, **DAQP, **warm)
            duals, step = info["lam"], features @ x
            room = upper - np.concatenate([step - transitions @ (followed @ x), -step])
            room[used] = 0
            new = room.argpartition(size)[:size]
            new = new[room[new] < -1e-9]
        f = f + slack.max() * step
        best = first + f.reshape(n_states, n_actions).argmax(axis=1)
        better = f[best] > f[chosen] + 1e-7 * slack.max()
        if not better.any():
            return f
        chosen = np.where(better, best, chosen)
