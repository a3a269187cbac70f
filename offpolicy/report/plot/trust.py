"""Plots of what an estimate rests on: its weights, and its effective sample at each step."""

import math

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from offpolicy.errors import OptionError
from offpolicy.inference.calibration import LEAST_ESS
from offpolicy.logs import LogSource, as_logs
from offpolicy.policy.names import Policies, named_policies
from offpolicy.report.outcomes import segment_columns
from offpolicy.report.plot.canvas import (
    FAINT,
    GREY,
    PALETTE,
    OwnAxes,
    Plottable,
    figure_of,
    legend_above,
    line_styles,
    panels,
    table_of,
    tidy,
    titled,
    unit_of,
)
from offpolicy.report.weights import BIN_WIDTH, BINS_PER_DECADE, binned, episode_weights
from offpolicy.result import Result

_MOST_BARS = 30


def weights(logs: LogSource, policies: Policies = None, *, ax: OwnAxes = None) -> Figure:
    """How the importance weights are spread, and which of them carry the estimate.

    Give a log and policies, as for `evaluate`, to see the weights of whole episodes. Give the
    result of `annotate` alone to see those of its rows. Neither is read into memory.
    """
    if not isinstance(logs, Result) and (targets := named_policies(policies)):
        axes = panels(len(targets), ax, (6.4, 3.4) if len(targets) == 1 else (4.0, 2.9))
        logs = as_logs(logs)
        by_policy = episode_weights(logs, targets)
        for own, (name, bins) in zip(axes, by_policy.items(), strict=True):
            titled(own, name)
            draw_weights(own, bins, "row" if logs.bandit else "episode")
        return figure_of(axes[0])
    if (
        not isinstance(logs, pl.DataFrame | pl.LazyFrame)
        or "log_weight" not in logs.collect_schema()
    ):
        raise OptionError(
            "Weights come from the log: call op.plot.weights(logs, policy), or give it the result "
            "of op.annotate(logs, policy)."
        )
    rows = logs.lazy().filter(pl.col("log_weight").is_not_nan())
    bins = table_of(binned(rows, pl.lit(1.0)), "annotated")
    return figure_of(draw_weights(panels(1, ax, (6.4, 3.4))[0], bins, "step"))


def draw_weights(axes: Axes, bins: pl.DataFrame, unit: str) -> Axes:
    positive, everything = bins.filter(pl.col("bin").is_finite()), bins["count"].sum()
    xlabel = f"Weight of the {unit}"
    if positive.is_empty():
        axes.text(0.5, 0.5, f"Every {unit} has weight 0", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return tidy(axes, xlabel)
    if positive.height < bins.height:
        share = bins["count"][0] / everything
        zeros = "over 99.9%" if share > 0.999 else f"{100 * share:.3g}%"
        xlabel += f" ({zeros} have 0, not drawn)"
    places, counts, masses = positive.select("bin", "count", "mass").to_numpy().T
    masses = masses * np.exp((places - places.max()) * BIN_WIDTH)
    lowest, highest = min(places.min(), -4), max(places.max(), 4)
    merged = math.ceil((highest - lowest + 1) / _MOST_BARS)
    edges = np.arange(lowest - 0.5, highest + merged, merged)
    decades = edges / BINS_PER_DECADE
    units = np.histogram(places, edges, weights=counts / everything)[0]
    weight = np.histogram(places, edges, weights=masses / masses.sum())[0]
    entries = [
        (axes.stairs(units, decades, fill=True, color=FAINT), f"Share of {unit}s"),
        (axes.stairs(weight, decades, color=PALETTE[0], linewidth=1.6), "Share of weight"),
    ]
    axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    _tick_powers(axes, decades[0], decades[-1])
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    legend_above(axes, entries)
    return tidy(axes, xlabel)


def _tick_powers(axes: Axes, lowest: float, highest: float) -> None:
    """Label an axis of logarithms. A log scale would not do: weights can pass 1e308."""
    if highest - lowest >= 2.2:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    elif highest - lowest >= 0.8:
        round_weights = [m * 10.0**e for e in range(-3, 3) for m in (1, 2, 5)]
        axes.xaxis.set_major_locator(FixedLocator(np.log10(round_weights).tolist()))
    else:
        ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5]).tick_values(10**lowest, 10**highest))
        axes.xaxis.set_major_locator(FixedLocator(np.log10(ticks[ticks > 0]).tolist()))
    axes.xaxis.set_major_formatter(
        lambda power, _: f"{10**power:g}" if abs(power) <= 3 else f"1e{power:.0f}"
    )


def ess_by_step(result: Plottable, *, ax: OwnAxes = None) -> Figure:
    """The effective sample size at each step: how many episodes' worth of evidence is left.

    Over segments, a line is their median and its band reaches from the lowest to the highest.
    """
    rows = table_of(result, "ess_by_step", "policy", "step", "ess")
    return figure_of(draw_ess(panels(1, ax, (6.4, 3.6))[0], rows, unit_of(result), legend=True))


def draw_ess(axes: Axes, rows: pl.DataFrame, unit: str, *, legend: bool) -> Axes:
    ess, segmented = pl.col("ess"), bool(segment_columns(rows))
    steps = rows.group_by("policy", "step", maintain_order=True).agg(
        ess.median(), lowest=ess.min(), highest=ess.max()
    )
    styles = line_styles(steps["policy"].unique(maintain_order=True).to_list())
    entries = []
    for (name,), own in steps.group_by("policy", maintain_order=True):
        marker = "o" if own.height <= 25 else ""
        (line,) = axes.plot(own["step"], own["ess"], marker=marker, markersize=3, **styles[name])
        if segmented:
            band = own["step"], own["lowest"], own["highest"]
            axes.fill_between(*band, color=line.get_color(), alpha=0.15, linewidth=0)
        entries.append((line, name))
    floor = axes.axhline(LEAST_ESS, color=GREY, linewidth=0.9, linestyle="--")
    axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    axes.set_ylim(0, 2 * max(LEAST_ESS, *steps["highest"]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    legend_above(axes, [*(entries if legend else []), (floor, f"Least to trust ({LEAST_ESS})")])
    xlabel = "Slot" if unit == "list" else "Step"
    xlabel += " (median and range of the segments)" * segmented
    return tidy(axes, xlabel, f"Effective {unit}s")
