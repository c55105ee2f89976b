"""Chooses the recipes of an ensemble by training candidates on the first fold.

The candidates are the portfolio and, under a time limit, random neighbors of the best so far.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from mlp_accel.errors import DivergenceError
from mlp_accel.utils.random import create_random_state

from .blending import Blender, OutOfFold
from .budget import count_flops, count_step_flops, measure_speed, shorten_recipe
from .portfolio import PORTFOLIO, draw_variant
from .problem import TabularProblem
from .recipe import Recipe
from .runner import FoldJob, FoldNetwork, TrainerRunner

MIN_SELECTION_ROWS = 20
DEFAULT_FINALISTS = 3
MAX_FINALISTS = 16
MAX_CANDIDATES = 256
MAX_DRAWS = 4 * MAX_CANDIDATES
PARENT_COUNT = 4
PORTFOLIO_TIME = 0.35  # of the time limit, at most
MIN_SCREENING_LENGTH = 0.3  # of the default; with less time, only the first setting is trained
SPEED_MARGIN = 0.85
SCREENING_TIME = 0.45  # of the time limit, with the portfolio
SCREENING_ROUNDS = 3  # at least; each round's parents are the best of the earlier rounds


class Selection(NamedTuple):
    recipes: Sequence[Recipe]  # best first
    trained: Sequence[FoldNetwork] = ()  # their networks for the first fold, where they exist
    # The portfolio's networks, weighted equally. They are scored on the first fold in place of the
    # selected ones, whose score there is inflated by the selection.
    unselected: Sequence[FoldNetwork] = ()
    candidate_count: int = 1
    flops_per_second: float = math.inf

    def list_jobs(self, recipes: Sequence[Recipe], fold_count: int) -> list[FoldJob]:
        """The jobs that remain for these recipes to have a network on each fold."""
        completed = {(network.recipe.variant, network.fold) for network in self.trained}
        jobs = [FoldJob(recipe, fold) for recipe in recipes for fold in range(fold_count)]
        return [job for job in jobs if (job.recipe.variant, job.fold) not in completed]


def create_screening(problem: TabularProblem, runner: TrainerRunner) -> "Screening | None":
    """None if there is nothing to select: `problem.recipe` is the only candidate."""
    options = problem.options
    candidates = _remove_duplicates([problem.create_recipe(variant) for variant in PORTFOLIO])
    rows = problem.rows.get_validation_rows(0)
    has_rows = rows is not None and rows.row_count >= MIN_SELECTION_ROWS
    if not (options.is_tuned and has_rows and (options.has_default_length or options.time_limit)):
        return None
    if problem.rows.model_count == 1:  # its holdout is reported, so select within its training rows
        inner_options = replace(options, models=2, validation=None)
        return create_screening(
            TabularProblem(inner_options, problem.context, problem.rows.training), runner
        )
    return Screening(problem, runner, candidates)


def select_recipes(problem: TabularProblem, runner: TrainerRunner) -> Selection:
    screening = create_screening(problem, runner)
    speed = measure_speed(problem, runner, min(len(PORTFOLIO), problem.rows.model_count))
    if screening is None:
        return Selection([problem.recipe], flops_per_second=speed)
    max_seconds = PORTFOLIO_TIME * screening.total_seconds
    flops = count_flops(problem, [FoldJob(recipe, 0) for recipe in screening.portfolio])
    fraction = SPEED_MARGIN * max_seconds * speed / flops
    if fraction < MIN_SCREENING_LENGTH:
        return Selection([problem.recipe], flops_per_second=speed)
    screening.run(
        [shorten_recipe(recipe, fraction) for recipe in screening.portfolio], 0.3, max_seconds
    )
    return finish_selection(problem, screening)


def finish_selection(problem: TabularProblem, screening: "Screening") -> Selection:
    """Choose among the screened portfolio and, under a time limit, its neighbors."""
    options, total_seconds = problem.options, screening.total_seconds
    if not screening.networks:
        raise screening.errors[0]
    blender = screening.create_blender()
    unselected = blender.apply(screening.networks, np.ones(len(screening.networks)))
    if options.time_limit is None:
        indices = blender.select_greedily(DEFAULT_FINALISTS if options.models is None else 1)
    else:
        screening.search(
            SCREENING_TIME * total_seconds,
            screening.runner.deadline - (1 - SCREENING_TIME) * total_seconds,
        )
        # One fold cannot rank many candidates, so the weights choose among them on all folds.
        finalist_count = MAX_FINALISTS if options.models is None else 1
        indices = screening.create_blender().select_distinct(finalist_count)
    if screening.problem is not problem:
        recipe = problem.create_recipe(screening.networks[indices[0]].recipe.variant)
        return Selection([recipe], (), (), len(screening.tried), screening.flops_per_second)
    recipes = []
    for position, index in enumerate(indices):
        recipe = screening.networks[index].recipe
        if index in indices[:position]:  # a repeated choice gets new initial weights
            recipe = recipe._replace(variant=replace(recipe.variant, seed=MAX_DRAWS * 2 + position))
        recipes.append(recipe)
    trained = [screening.networks[index] for index in dict.fromkeys(indices)]
    return Selection(recipes, trained, unselected, len(screening.tried), screening.flops_per_second)


def train_recipes(
    problem: TabularProblem, runner: TrainerRunner, selection: Selection, progress_fraction: float
) -> list[FoldNetwork]:
    """Train each fold of as many recipes as the time allows. A recipe that diverges is dropped."""
    fold_count, pending = problem.rows.model_count, list(selection.recipes)
    speed = selection.flops_per_second
    results: list[FoldNetwork | DivergenceError] = list(selection.trained)
    started: list[Recipe] = []
    while pending:
        start_seconds = runner.seconds
        # Half of the time at once, so that the speed is measured again before the rest is planned.
        costs = np.cumsum(
            [count_flops(problem, selection.list_jobs([r], fold_count)) for r in pending]
        )
        budget = SPEED_MARGIN * max(runner.remaining_seconds, 1e-3) * speed
        if started and costs[0] > budget:
            break
        recipes = pending[: max(1, int(np.count_nonzero(costs <= budget / 2)))]
        jobs = selection.list_jobs(recipes, fold_count)
        if costs[0] > budget:
            jobs = [
                FoldJob(shorten_recipe(recipe, budget / costs[0]), fold) for recipe, fold in jobs
            ]
        results += runner.run_jobs(problem, jobs, progress_fraction)
        speed = count_flops(problem, jobs) / (runner.seconds - start_seconds)
        started, pending = started + recipes, pending[len(recipes) :]
    return collect_networks(started, results, fold_count)


def collect_networks(
    recipes: Sequence[Recipe], results: Sequence[FoldNetwork | DivergenceError], fold_count: int
) -> list[FoldNetwork]:
    """The networks of the recipes that have one on every fold."""
    networks = []
    for recipe in recipes:
        own = [
            r for r in results if isinstance(r, FoldNetwork) and r.recipe.variant == recipe.variant
        ]
        networks += own if len(own) == fold_count else []
    if not networks:
        raise next(result for result in results if isinstance(result, DivergenceError))
    return networks


class Screening:
    """The candidates that have been trained on the first fold."""

    def __init__(
        self, problem: TabularProblem, runner: TrainerRunner, portfolio: Sequence[Recipe]
    ) -> None:
        self.portfolio, self.total_seconds = portfolio, runner.remaining_seconds
        self.tried: list[Recipe] = []
        self.networks: list[FoldNetwork] = []
        self.errors: list[DivergenceError] = []
        self.flops_per_second = 0.0
        self.problem, self.runner = problem, runner
        self._samples: list[OutOfFold] = []

    def run(self, recipes: Sequence[Recipe], progress_fraction: float, max_seconds: float) -> None:
        problem, runner, start_seconds = self.problem, self.runner, self.runner.seconds
        jobs = [FoldJob(recipe, 0) for recipe in recipes]
        results = runner.run_jobs(problem, jobs, progress_fraction, max_seconds)
        self.add_results(recipes, results)
        networks = [result for result in results if isinstance(result, FoldNetwork)]
        flops = sum(count_step_flops(network.recipe) * network.step_count for network in networks)
        self.flops_per_second = flops / (runner.seconds - start_seconds) or self.flops_per_second

    def add_results(
        self, recipes: Sequence[Recipe], results: Sequence[FoldNetwork | DivergenceError]
    ) -> None:
        self.tried += recipes
        for result in results:
            if isinstance(result, DivergenceError):
                self.errors.append(result)
            else:
                self.networks.append(result)
                self._samples.append(OutOfFold.from_networks(self.problem, [result]))

    def create_blender(self) -> Blender:
        outputs = np.concatenate([sample.outputs for sample in self._samples])
        return Blender(self.problem, self._samples[0]._replace(outputs=outputs))

    def search(self, total_seconds: float, deadline: float) -> None:
        """Train rounds of random candidates until `deadline`."""
        problem, runner = self.problem, self.runner
        random, seeds = create_random_state(problem.options.seed), count(len(PORTFOLIO))
        while len(self.tried) < MAX_CANDIDATES:
            seconds = runner.remaining_seconds - (runner.deadline - deadline)
            budget = min(seconds, total_seconds / SCREENING_ROUNDS) * self.flops_per_second
            parents = self.create_blender().select_greedily(PARENT_COUNT)
            recipes: list[Recipe] = []
            # A round at most doubles the candidates, so that a GPU's throughput can be measured.
            while len(recipes) < min(len(self.tried), MAX_CANDIDATES - len(self.tried)):
                parent = self.networks[random.choice(parents)].recipe.variant
                recipe = problem.create_recipe(draw_variant(parent, next(seeds), random))
                budget -= count_flops(problem, [FoldJob(recipe, 0)])
                if budget < 0 and (recipes or -budget > seconds * self.flops_per_second / 2):
                    break
                recipes.append(recipe)
            if not recipes or seconds <= 0:
                return
            self.run(recipes, 0.0, math.inf)


def _remove_duplicates(recipes: Sequence[Recipe]) -> list[Recipe]:
    """The user's options can override all differences between two variants."""
    keys = [(recipe.spec, recipe.config, recipe.label_smoothing) for recipe in recipes]
    return [recipe for index, recipe in enumerate(recipes) if keys[index] not in keys[:index]]
