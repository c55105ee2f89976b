"""Estimates how long networks take to train, so that a fit can be planned within `time_limit`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .problem import TabularProblem
from .recipe import Recipe
from .runner import FoldJob, TrainerRunner

PROBE_TIME = 0.01  # of the remaining time
PROBE_STEPS = 4, 16, 64, 256, 1024


def count_step_flops(recipe: Recipe) -> float:
    return float(recipe.spec.flops_per_row * (recipe.config.batch_size or 1))


def count_flops(problem: TabularProblem, jobs: Sequence[FoldJob]) -> float:
    """Of training the jobs' networks. One more epoch stands for scoring them afterwards."""
    row_count = problem.rows.rows_per_network
    return sum(
        count_step_flops(recipe) * recipe.config.count_steps(row_count)
        + recipe.spec.flops_per_row * row_count
        for recipe, _ in jobs
    )


def measure_speed(problem: TabularProblem, runner: TrainerRunner, job_count: int) -> float:
    """The FLOP/s of `job_count` concurrent networks, from short runs. Infinite with no deadline."""
    if runner.deadline == math.inf:
        return math.inf
    recipe, min_seconds = problem.recipe, PROBE_TIME * runner.remaining_seconds
    batch_size = recipe.config.get_batch_size(problem.rows.rows_per_network)
    for step_count in PROBE_STEPS:
        config = replace(recipe.config, epochs=None, iterations=step_count, stopping=None)
        trainer = problem.create_trainer(recipe._replace(config=config), 0, step_count * batch_size)
        runner.run_trainers([trainer])
        if trainer.seconds >= min_seconds:
            break
    speed = count_step_flops(recipe) * max(trainer.step_count, 1) / max(trainer.seconds, 1e-9)
    return speed * runner.count_concurrent_jobs(problem, job_count)


def shorten_recipe(recipe: Recipe, fraction: float) -> Recipe:
    """A schedule that ends in time trains better than one that is interrupted."""
    config = recipe.config
    if config.epochs is not None and fraction < 1:
        config = replace(config, epochs=max(1, int(config.epochs * fraction)))
    return recipe._replace(config=config)
