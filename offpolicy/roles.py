"""The roles that a log's columns play. Types, rules, flags and job keys follow from this table.

It imports no Polars, since the command reads it for `--help`.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

ValueKind: TypeAlias = Literal[
    "key", "keys", "number", "numbers", "feature", "flag", "counter", "time", "date", "anything"
]

CLOCK = "clock"
"""The role of the column that dates each row. It is worked on as microseconds since 1970, UTC."""
WHERE = "where"
"""The role of the condition that keeps episodes."""
KEPT = "kept"
"""The role of a column that is passed through untouched."""


@dataclass(frozen=True)
class Role:
    """What a column means.

    Attributes:
        kind: Its kind of value, which decides its type in a batch and the rules that it keeps.
        help: The help of its flag.
        several: Whether several columns may play it together.
        nullable: Whether a value may be missing.
        constant: Whether its value must be the same throughout an episode.
        how_to_name: The advice for a log that lacks it, if naming its flag is not enough.
        implied: Whether a column of its own name plays it unasked.
        flag: Its flag, if that is not its name.
    """

    kind: ValueKind
    help: str = ""
    several: bool = False
    nullable: bool = False
    constant: bool = False
    how_to_name: str = ""
    implied: bool = True
    flag: str | None = None


LOG_ROLES = {
    "episode": Role(
        "key",
        "Column that identifies an episode",
        several=True,
        how_to_name="Name the column that identifies an episode with --episode (episode=), or "
        "pass --bandit (bandit=True) if every row is its own episode.",
    ),
    "step": Role("counter", "Integer counter within the episode"),
    "time": Role("time", "Column of times that orders an episode, in place of the step"),
    "state": Role("key", "Column of the state", several=True),
    "action": Role("key", "Column of the action taken"),
    "reward": Role("number", "Column of the reward received"),
    "propensity": Role(
        "number",
        "Column of the logger's probability of the action, or a number such as 0.5 or 1/3",
        how_to_name="Name the logger's probability of each action with --propensity "
        "(propensity=; a number if it never varies) or --log-propensity, give its policy table "
        "with --behavior FILE, or count it from the log with --behavior estimate.",
    ),
    "log_propensity": Role("number", "Column of the propensity's natural logarithm"),
    "terminated": Role("flag", "Column that is true where an episode ended by itself"),
    "truncated": Role("flag", "Column that is true where an episode was cut off"),
    "next_state": Role("key", "Column of the state that followed", several=True, nullable=True),
    "sample_weight": Role(
        "number", "Column of 1 / the chance that the episode was kept", constant=True
    ),
    "features": Role(
        "feature",
        "Column that was known before the action",
        several=True,
        nullable=True,
        how_to_name="Name the right column with --feature (features=).",
        implied=False,
        flag="--feature",
    ),
    "available": Role("keys", "Column that lists the actions that could be taken", implied=False),
    "logger": Role(
        "key",
        "Column that names the row's logger, if there are several",
        constant=True,
        implied=False,
    ),
}
"""The roles that describe a log: each is an argument of `scan_logs`, a flag and a job's key."""

CONSTANT_ROLES = ("propensity", "log_propensity")
"""The roles that a number may play, in place of a column."""

_POLICY_READS = "A policy reads it: name the right column there."

ROLES = LOG_ROLES | {
    "by": Role("key", several=True, nullable=True, constant=True),
    "cluster": Role("key", constant=True),
    "group": Role("key", constant=True),
    "target": Role("number", how_to_name=_POLICY_READS),
    "matched": Role("number", how_to_name=_POLICY_READS),
    # The policies that read these three tell what is wrong with a missing value.
    "chosen": Role("key", nullable=True, how_to_name=_POLICY_READS),
    "probabilities": Role("numbers", nullable=True, how_to_name=_POLICY_READS),
    "scores": Role("numbers", nullable=True, how_to_name=_POLICY_READS),
    "model_input": Role(
        "feature", nullable=True, how_to_name="The policy's model needs it: add it to the log."
    ),
    "metric": Role("number", how_to_name="Name the right column with --metric (metrics=)."),
    "unit": Role("anything", nullable=True),
    "amount": Role("number"),
    "q_hat": Role("number"),
    "v_hat": Role("number"),
    CLOCK: Role(
        "date",
        how_to_name='Name the column that dates each row, as column = "NAME" under [window].',
    ),
    WHERE: Role("anything", nullable=True, how_to_name="The condition of where reads it."),
    KEPT: Role("anything", nullable=True),
}
"""Those, and the roles that columns are given for one question."""
