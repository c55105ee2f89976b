"""A fit with SciPy's L-BFGS, on an engine's full-batch loss and gradient."""

import math

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from sklearn.exceptions import ConvergenceWarning

from mlp_accel.errors import BackendError
from mlp_accel.training.session import select_fallback

from .plateau import create_plateau_warning
from .problem import EpochCallback, FitProblem, FitResult, create_non_finite_error


class LbfgsSolver:
    """Minimizes the loss summed over the outputs plus the L2 penalty, as the other solvers do."""

    def __init__(self, problem: FitProblem, threads: int | None = None) -> None:
        self._problem, self._threads = problem, threads
        spec = problem.spec
        self._l2_factors = np.zeros(spec.parameter_count)  # the penalty's gradient over the value
        l2_factor = problem.config.l2 / problem.data.compute_total_weight()
        for info in spec.parameters:
            info.view(self._l2_factors)[...] = l2_factor * info.has_decay
        self._validation_losses: list[float] = []
        self._iteration_count = 0

    def solve(self, on_epoch: EpochCallback | None = None) -> FitResult:
        problem, settings = self._problem, self._problem.settings
        self._on_epoch, self._was_stopped = on_epoch, False
        try:
            solution = self._minimize()
        except BackendError as error:
            if self._iteration_count:
                raise
            problem.backend = select_fallback(problem.backend, error)
            problem.data = problem.backend.to_device(problem.data)
            problem.validation = problem.validation and problem.backend.to_device(
                problem.validation
            )
            solution = self._minimize()
        if not (math.isfinite(solution.fun) and np.isfinite(solution.x).all()):
            raise create_non_finite_error("the loss is not finite; scale the inputs")
        self._iteration_count = min(solution.nit, settings.max_iter)
        warning: Warning | None = None
        if solution.status == 0:
            warning = create_plateau_warning(problem, self._split_objective(solution)[0])
        elif not self._was_stopped:
            warning = ConvergenceWarning(
                f"lbfgs failed to converge after {self._iteration_count} iteration(s) "
                f"(status={solution.status}): {solution.message}; raise `max_iter` or `max_fun`, "
                "or scale the inputs"
            )
        return self._create_result(solution)._replace(warning=warning)

    def _minimize(self) -> OptimizeResult:
        problem, settings = self._problem, self._problem.settings
        optimizer = problem.config.optimizer
        self._engine = problem.backend.create_engine(problem.spec, optimizer, self._threads)
        is_observed = self._on_epoch or settings.verbose or problem.validation
        return minimize(
            self._compute_objective,
            problem.parameters.astype(np.float64),
            method="L-BFGS-B",
            jac=True,
            callback=self._record_iteration if is_observed else None,
            options={
                "maxiter": settings.max_iter,
                "maxfun": settings.max_fun,
                "gtol": settings.tol,
            },
        )

    def _compute_objective(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        self._set_parameters(parameters)
        with np.errstate(all="ignore"):  # the line search backtracks from an overflow
            loss, gradient = self._engine.compute_loss_and_gradient(self._problem.data)
            return loss + self._compute_penalty(
                parameters
            ), self._l2_factors * parameters + gradient

    def _compute_penalty(self, parameters: np.ndarray) -> float:
        return float(np.einsum("i,i", self._l2_factors * parameters, parameters)) / 2

    def _split_objective(self, solution: OptimizeResult) -> tuple[float, float]:
        """Return the loss and the penalty, as scikit-learn reports them."""
        penalty = self._compute_penalty(solution.x)
        return (float(solution.fun) - penalty) * self._problem.config.report_scale, penalty

    def _set_parameters(self, parameters: np.ndarray) -> None:
        self._engine.set_state([parameters.astype(self._problem.spec.dtype, copy=False)])

    def _record_iteration(self, intermediate_result: OptimizeResult) -> None:
        """SciPy selects the calling convention by the parameter's name."""
        problem = self._problem
        self._iteration_count += 1
        if problem.validation:
            self._set_parameters(intermediate_result.x)
            loss = problem.compute_validation_loss(self._engine, problem.validation)
            self._validation_losses.append(loss)
        if problem.settings.verbose:
            loss = sum(self._split_objective(intermediate_result))
            print(f"Iteration {self._iteration_count}, loss = {loss:.8f}")
        if self._on_epoch and self._on_epoch(self._create_result(intermediate_result)):
            self._was_stopped = True
            raise StopIteration

    def _create_result(self, solution: OptimizeResult) -> FitResult:
        attributes = {
            "n_iter_": self._iteration_count,
            "t_": self._problem.previous.get("t_", 0),
            "loss_": sum(self._split_objective(solution)),
            "validation_loss_curve_": self._validation_losses or None,
        }
        return FitResult(solution.x.astype(self._problem.spec.dtype), attributes)
