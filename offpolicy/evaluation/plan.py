"""Everything that the work on a batch needs to know, fixed before the first batch is read."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace

import polars as pl

from offpolicy.errors import LogError, OptionError, listed
from offpolicy.estimators.fitted_q import MOST_PAIRS, MOST_STATES
from offpolicy.evaluation.options import LOGGED, NEED_Q, Options
from offpolicy.logs import Column, Logs
from offpolicy.logs.counting import logged_keys
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.logs.pairs import PairIndex
from offpolicy.logs.weighting import Table, TargetSource, Weighting, is_estimated, read_policy


@dataclass(frozen=True)
class Plan:
    """The options, resolved against a log.

    Attributes:
        weighting: The targets. If the logger's table allows it, the logger is one too, so
            that it can be compared by `wdr`.
        columns: Every column that is read.
        predictions: By policy, the columns of the user's Q̂ and V̂.
        modelled: The policies that get a fitted Q̂.
        learned: By policy, the record of the log that it was learned from.
        estimated: Whether the propensities are estimates.
        halvings: How often the log is halved to give the sample that Q̂ is fitted on.
    """

    options: Options
    weighting: Weighting
    columns: list[Column]
    predictions: dict[str, tuple[Column, Column]]
    modelled: list[str]
    learned: dict[str, Fingerprint]
    bandit: bool
    estimated: bool
    halvings: int = 0

    @classmethod
    def of(
        cls,
        logs: Logs,
        targets: Mapping[str, TargetSource],
        options: Options,
        executor: Executor | None,
    ) -> "Plan":
        logs.structure()
        common = logs.columns("reward") + logs.present("sample_weight")
        common += logs.assign("by", options.by) + logs.assign("cluster", options.cluster)
        _refuse_outcomes_as_segments(logs, common)
        asked = NEED_Q.intersection(options.estimators)
        wants_q = bool(asked) or not (options.estimators or logs.bandit)
        weighting, modelled = _weighting(logs, targets, options, wants_q, executor)
        tables = weighting.tables
        if asked and targets and not tables and not options.predictions:
            raise OptionError(
                f"{listed(sorted(asked))} need a policy table to fit Q, or your own predictions "
                "in --q-hat and --v-hat (q_hat=, v_hat=)."
            )
        q_hat, v_hat = (
            logs.assign(role, [pair[side] for pair in options.predictions.values()])
            for side, role in enumerate(("q_hat", "v_hat"))
        )
        if not logs.bandit:
            common += logs.present("terminated", "truncated")
        elif modelled:
            common += logs.present("time")
        records = {n: Fingerprint.parse(t.trained_on) for n, t in tables.items() if t.trained_on}
        return cls(
            options=options,
            weighting=weighting,
            columns=[*common, *weighting.columns, *q_hat, *v_hat],
            predictions=dict(zip(options.predictions, zip(q_hat, v_hat, strict=True), strict=True)),
            modelled=modelled,
            learned={name: record for name, record in records.items() if record},
            bandit=logs.bandit,
            estimated=is_estimated(logs),
        )

    @property
    def policies(self) -> list[str]:
        """The user's policies."""
        return [name for name in self.weighting.targets if name != LOGGED]

    @property
    def estimators(self) -> set[str]:
        """The estimators that the first pass keeps sums for. Those with a Q̂ build on `wpdis`."""
        named = set(self.options.estimators)
        if not named:
            return {"ois"} if self.bandit else {"ois", "pdis", "wpdis"}
        return named | {"wpdis"} if named & NEED_Q else named

    @property
    def indexes(self) -> list[PairIndex]:
        return list(dict.fromkeys(table.index for table in self.weighting.tables.values()))

    @property
    def facts(self) -> object:
        """All that the summary of a batch depends on, as plain data."""
        sources = [*self.weighting.targets.values(), self.weighting.logger]
        return (
            replace(self.options, confidence=0.5),
            list(self.weighting.targets),
            [_table_facts(source) if isinstance(source, Table) else source for source in sources],
            [getattr(self, f.name) for f in fields(self) if f.name not in ("options", "weighting")],
        )

    @property
    def hashes_row_numbers(self) -> bool:
        """Whether a bandit's folds, or its likeness to another log, go by its row numbers."""
        is_timed = any(column.role == "time" for column in self.columns)
        return self.bandit and bool(self.learned or (self.modelled and not is_timed))

    def key(self, name: str, quantity: str) -> str:
        """The name of one of a policy's sums."""
        return f"{list(self.weighting.targets).index(name)}/{quantity}"

    def index_key(self, index: PairIndex, quantity: str) -> str:
        """The name of one of the sums that the policies on one index share."""
        return f"index {self.indexes.index(index)}/{quantity}"


def _refuse_outcomes_as_segments(logs: Logs, columns: list[Column]) -> None:
    segments = {c.source for c in columns if c.role == "by" and isinstance(c.source, str)}
    for outcome in logs.present("action", "reward"):
        if isinstance(outcome.source, str) and outcome.source in segments:
            raise OptionError(
                f"--by {outcome.label} names the {outcome.role}, which a new policy would change. "
                "A segment must be known before the first action."
            )


def _table_facts(table: Table) -> object:
    index = table.index
    keys = index.states.keys, index.actions.keys
    return table.probabilities, *keys, index.state_of, index.action_of


def _weighting(
    logs: Logs,
    targets: Mapping[str, TargetSource],
    options: Options,
    wants_q: bool,
    executor: Executor | None,
) -> tuple[Weighting, list[str]]:
    """The weighting, and the policies for which Q̂ is to be fitted."""
    targets = {n: t if isinstance(t, pl.Expr) else read_policy(logs, t) for n, t in targets.items()}
    widths = [len(t.state) for t in targets.values() if not isinstance(t, pl.Expr)]
    state = tuple(logs.labels("state")) if widths and logs.has("state") else ()
    states = None
    if wants_q and widths and max(widths) < len(state):
        states = _states_to_model(logs, executor)
    weighting = Weighting.of(logs, targets, executor, states)

    def can_model(table: Table) -> bool:
        index = table.index
        # Without the log's whole state a model is poor, and is fitted only when asked for.
        is_whole = bool(options.estimators) or (bool(state) and index.state == state)
        return (
            wants_q and is_whole and len(index.states) <= MOST_STATES and len(index) <= MOST_PAIRS
        )

    modelled = [
        n for n, t in weighting.tables.items() if can_model(t) and n not in options.predictions
    ]
    if modelled and weighting.logger and can_model(weighting.logger):
        with_logger = {**weighting.targets, LOGGED: weighting.logger}
        return replace(weighting, targets=with_logger), [*modelled, LOGGED]
    return weighting, modelled


def _states_to_model(logs: Logs, executor: Executor | None) -> pl.DataFrame | None:
    """The logged states, for tables that do not list them; None if they are not fit for a model."""
    try:
        states = logged_keys(logs, "state", MOST_STATES, executor)
    except LogError:
        # The question does not need these columns, so their faults must not stop it.
        return None
    if states is None or any(c.dtype.is_float() and (c != c.round()).any() for c in states):
        return None
    return states
