"""What an estimate ranges over: the pairs, or with features of the state, the states."""

from dataclasses import dataclass

from scipy import sparse

from rpi_opt.arrays import Floats, Ints, Mask, Matrix
from rpi_opt.mdps import FiniteMDP
from rpi_opt.mdps.pairs import Policy
from rpi_opt.verification.arithmetic import Dynamics


@dataclass(frozen=True, eq=False)
class Domain:
    """The operators on an estimate f of N entries. Without a policy they take the best action."""

    dynamics: Dynamics
    of_states: bool = False

    @property
    def live(self) -> Mask:
        return ~self.dynamics.model.terminal if self.of_states else self.dynamics.model.live

    def in_rewards(self, mdp: FiniteMDP, f: Floats) -> Floats:
        """An estimate in the user's units as rewards, where a terminal state's own is 0."""
        worth = mdp.terminal_rewards
        return mdp.signed(f) - (worth if self.of_states else worth[mdp.pairs.state])

    def values(self, f: Floats, policy: Policy | None = None) -> Floats:
        """(S,) what f says that each state is worth."""
        return f if self.of_states else self.dynamics.choose(f, policy)

    def q_values(self, f: Floats) -> Floats:
        """(n,) the table by which f chooses actions."""
        return self.dynamics.backup(f) if self.of_states else f

    def of_values(self, values: Floats) -> Floats:
        """(N,) V_μ or Q_μ, from V_μ."""
        return values if self.of_states else self.dynamics.backup(values)

    def bellman(self, f: Floats, policy: Policy | None = None) -> Floats:
        """T_μ f, or T f."""
        q_values = self.dynamics.backup(self.values(f, policy))
        return self.dynamics.choose(q_values, policy) if self.of_states else q_values

    def ahead(self, f: Floats, policy: Policy) -> Floats:
        """T_μ f without the rewards, for (N,) or (N, d) f."""
        choices, ahead = self.dynamics.choices(policy), self.dynamics.ahead
        return choices @ ahead(f) if self.of_states else ahead(choices @ f)

    def selector(self, policy: Policy) -> Matrix:
        """`values` as a sparse (S, N) matrix."""
        identity = sparse.eye_array(len(policy.pairs), format="csr")
        return identity if self.of_states else self.dynamics.choices(policy)

    def transitions(self, entries: Ints, policy: Policy) -> Matrix:
        """(m, S) the chance of each next state, from m of f's entries."""
        dynamics = self.dynamics
        if self.of_states:
            return dynamics.choices(policy)[entries] @ dynamics.rows_of_pairs @ dynamics.matrix
        return dynamics.matrix[dynamics.row[entries]]
