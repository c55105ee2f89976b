import json
from dataclasses import replace
from typing import Any

import click

from mlp_accel.backends.registry import BACKENDS, select_backend
from mlp_accel.bench.implementations import DEFAULT_PEERS, PEERS
from mlp_accel.bench.workloads import Workload, resolve_workloads
from mlp_accel.core.blocks import NORMALIZATIONS
from mlp_accel.core.optimizer import OPTIMIZERS, Optimizer
from mlp_accel.core.precision import DTYPES, PRECISIONS
from mlp_accel.core.spec import ACTIVATION_ALIASES
from mlp_accel.kernels.formulas import ACTIVATIONS
from mlp_accel.utils.files import atomic_write

from ._flags import json_option
from ._outputs import OutputFile
from ._terminal import print_json, print_line, print_table

COLUMNS = {
    "us_per_iteration": ("µs/iteration", ",.2f"),
    "iterations_per_second": ("iterations/s", ",.0f"),
    "samples_per_second": ("samples/s", ",.0f"),
    "gflops": ("GFLOP/s", ",.1f"),
    "share_of_peak": ("of peak", ".0%"),
    "speedup_over_numpy": ("x numpy", ".2f"),
    "speedup_over_peers": ("x peer", ".2f"),
    "compile_seconds": ("compile s", ".2f"),
}


@click.command("bench")
@click.argument("workload_names", nargs=-1, metavar="[WORKLOADS]...")
@click.option("--batch-size", type=click.IntRange(1), help="Rows in each iteration.")
@click.option("--iterations", type=click.IntRange(1), help="Iterations in each timed fit.")
@click.option("--models", "model_count", type=click.IntRange(1), help="Models trained together.")
@click.option("--activation", type=click.Choice([*ACTIVATIONS, *ACTIVATION_ALIASES]))
@click.option("--loss", type=click.Choice(["softmax", "sigmoid", "squared_error", "poisson"]))
@click.option("--optimizer", type=click.Choice(OPTIMIZERS))
@click.option("--dropout", type=float)
@click.option("--normalization", type=click.Choice(NORMALIZATIONS))
@click.option(
    "--residual", is_flag=True, default=None, help="Between hidden layers of equal width."
)
@click.option("--dtype", type=click.Choice(DTYPES))
@click.option("--precision", type=click.Choice(PRECISIONS), help="Of every matrix product.")
@click.option(
    "--backend",
    "backends",
    type=click.Choice(BACKENDS),
    multiple=True,
    help="Time only this backend. Can be repeated.  [default: each that is available]",
)
@click.option("--estimator", is_flag=True, help="Also time a whole fit of our MLP estimator.")
@click.option("--peers", is_flag=True, help="Add JAX, PyTorch and scikit-learn, where installed.")
@click.option(
    "--peer",
    "peer_names",
    type=click.Choice(PEERS),
    multiple=True,
    help="Add this peer. Can be repeated.",
)
@click.option(
    "--device",
    type=click.Choice(list(DEFAULT_PEERS)),
    default="cpu",
    help="Of the peers. cuda also selects the cupy backend.  [default: cpu]",
)
@click.option("--threads", type=click.IntRange(1), help="Cores for each.  [default: all]")
@click.option("--output", metavar="FILE", help="Also write the results as JSON.")
@click.option("--chart", metavar="FILE", help="Draw the results (.png, .svg or .pdf).")
@json_option
def command(
    workload_names: tuple[str, ...],
    backends: tuple[str, ...],
    estimator: bool,
    peers: bool,
    peer_names: tuple[str, ...],
    device: str,
    threads: int | None,
    output: str | None,
    chart: str | None,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Time whole fits on each backend, after checking that they agree.

    A workload is wdbc (the default), tiny, default, mnist or wide; the group all (those five),
    residual or gpu; random-SEED; or widths such as 54-100-7.
    """
    from mlp_accel.bench.machine import compute_peak_fraction, describe_machine, limit_cores
    from mlp_accel.bench.measure import measure_workload

    workloads = _select_workloads(workload_names or ("wdbc",), overrides)
    if output:
        OutputFile(output).check(())
    if chart:
        OutputFile(chart).check_plot((output,))
    backends = backends or (("cupy",) if device == "cuda" else ())
    for name in backends:
        select_backend(name)  # a requested backend that is unavailable is an error
    names = [name for name in BACKENDS if name in (backends or BACKENDS)]
    names += ["estimator"] * estimator
    names += dict.fromkeys(DEFAULT_PEERS[device] * peers + peer_names)

    core_count, entries = limit_cores(threads), []
    for name, workload in workloads.items():
        if not as_json:
            print_line(
                f"{name}: {workload}; {workload.iterations:,} iterations; cores: {core_count}"
            )
        results = measure_workload(workload, names, core_count, device)
        for result in results:
            if "skipped" not in result:
                is_on_cpu = result["name"] != "cupy" and device == "cpu"
                result["share_of_peak"] = (
                    compute_peak_fraction(result["gflops"], workload.dtype, core_count)
                    if is_on_cpu
                    else None
                )
        entries.append({"name": name, "problem": str(workload), "results": results})
        if not as_json:
            _print_results(results)
    report = {**describe_machine(), "cores": core_count, "device": device, "workloads": entries}
    if as_json:
        print_json(report)
    if output:
        with atomic_write(output) as stream:
            stream.write(json.dumps(report, indent=1).encode())
    if chart:
        from mlp_accel.bench.chart import draw_chart

        draw_chart(report, chart)


def _select_workloads(names: tuple[str, ...], overrides: dict[str, Any]) -> dict[str, Workload]:
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if "optimizer" in overrides:
        overrides["optimizer"] = Optimizer(overrides["optimizer"])
    if overrides.get("activation") in ACTIVATION_ALIASES:
        overrides["activation"] = ACTIVATION_ALIASES[overrides["activation"]]
    return {
        name: replace(workload, **overrides)
        for pattern in names
        for name, workload in resolve_workloads(pattern).items()
    }


def _print_results(results: list[dict[str, Any]]) -> None:
    timed = [result for result in results if "skipped" not in result]
    columns = {key: value for key, value in COLUMNS.items() if any(each[key] for each in timed)}
    rows: list[list[str | None]] = [["", *(title for title, _ in columns.values())]]
    for result in timed:
        values = ((result[key], spec) for key, (_, spec) in columns.items())
        cells = (None if value is None else format(value, spec) for value, spec in values)
        rows.append([result["name"], *cells])
    print_table(rows)
    for result in results:
        if "skipped" in result:
            print_line(f"{result['name']} skipped: {result['skipped']}")
    print_line()
