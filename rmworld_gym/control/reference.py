"""The reference solver: the same problem as a second-order cone program, in cvxpy with Clarabel.

The unknowns are each stage's mean and its response to the whitened residuals already drawn. The dynamics
tie neighbouring stages only, which is the sparse form that suits an interior-point method.
"""

import cvxpy as cp
import numpy as np
from scipy import sparse

from rmworld_gym.control.plan import Plan
from rmworld_gym.control.problem import FeedbackProblem, Stages

DEFAULT_PENALTY = 1e5  # times the largest weight in the cost


class ConeProgram:
    """A compiled problem, which can be solved again from other first states."""

    def __init__(self, stages: Stages, radius: float, penalty: float | None = None):
        self.stages, self.radius = stages, radius
        N, n, d = stages.F.shape
        L = stages.factor()
        self._used = np.flatnonzero(L.any(axis=(0, 1)))
        seen = np.searchsorted(self._used, np.arange(N + 1) * (L.shape[2] // N))
        L = L[:, :, self._used]
        sizes = [d] * N + [n]
        self.x0 = cp.Parameter(n)
        self._means = [cp.Variable(size) for size in sizes]
        self._responses = {t: cp.Variable((sizes[t], seen[t])) for t in range(N + 1) if seen[t]}
        cost: cp.Expression = cp.Constant(0)
        rules = [self._means[0][:n] == self.x0]
        for t, mean in enumerate(self._means):
            H, response = stages.H[t, : sizes[t], : sizes[t]], self._responses.get(t)
            cost += cp.quad_form(mean, cp.psd_wrap(H)) + stages.g[t, : sizes[t]] @ mean
            if t:
                rules.append(mean[:n] == stages.F[t - 1] @ self._means[t - 1] + stages.c[t - 1])
            if response is not None:
                cost += _weighted_squares(response, H)
                old = seen[t - 1]
                if old:
                    moved = stages.F[t - 1] @ self._responses[t - 1] + L[t - 1, :, :old]
                    rules.append(response[:n, :old] == moved)
                if seen[t] > old:
                    rules.append(response[:n, old:] == L[t - 1, :, old : seen[t]])
            rows = np.flatnonzero(stages.step == t)
            if not len(rows):
                continue
            a = stages.a[rows, : sizes[t]]
            reach = a @ mean
            if response is not None and radius > 0:
                # The two sides of a box share one cone.
                signs = np.sign(a[range(len(a)), np.argmax(a != 0, axis=1)])[:, None]
                directions, which = np.unique(a * signs + 0.0, axis=0, return_inverse=True)
                reach += radius * cp.norm(directions @ response, axis=1)[which.ravel()]
            if penalty is not None:
                slack = cp.Variable(len(rows))
                soft = (stages.slot[rows] >= 2 * N * d) | a[:, :n].any(axis=1)
                reach -= cp.multiply(soft, slack)
                cost += penalty * cp.sum_squares(slack)
            rules.append(reach <= stages.b[rows])
        self._penalised = penalty is not None
        self.program = cp.Problem(cp.Minimize(cost), rules)

    def solve(self, x0: np.ndarray) -> Plan | None:
        """The plan from `x0`, or None if Clarabel finds none."""
        self.x0.value = x0
        try:
            self.program.solve(solver=cp.CLARABEL)
        except cp.SolverError:
            return None
        if self.program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return None
        stages = self.stages
        N, n, d = stages.F.shape
        z, Z = np.zeros((N + 1, d)), np.zeros((N + 1, d, stages.noise.shape[2] if stages.joint else N * n))
        for t, mean in enumerate(self._means):
            z[t, : mean.size] = mean.value
        for t, response in self._responses.items():
            Z[t][: response.shape[0], self._used[: response.shape[1]]] = response.value
        C = Z @ Z.mT
        cost = np.sum(stages.H * (C + z[:, :, None] * z[:, None])) + np.sum(stages.g * z)
        iterations = self.program.solver_stats.num_iters or 0
        return Plan(z[:N, n:], z[:, :n], C, cost, not self._penalised, iterations, stages, Z[:N, n:])


def _weighted_squares(response: cp.Variable, H: np.ndarray) -> cp.Expression:
    """tr(response' H response), as a quadratic form, which needs no auxiliary unknowns."""
    weights = sparse.kron(sparse.eye_array(response.shape[1]), sparse.csc_array(H), format="csc")
    return cp.quad_form(cp.vec(response, order="F"), cp.psd_wrap(weights))


def solve_cvxpy(problem: FeedbackProblem) -> Plan:
    stages = problem.stages()
    for penalty in (None, problem.penalty or DEFAULT_PENALTY * stages.H.max()):
        if plan := ConeProgram(stages, problem.radius, penalty).solve(stages.x0):
            return plan
    raise ArithmeticError("Clarabel could not solve the problem; try solver='riccati' or rescale it")
