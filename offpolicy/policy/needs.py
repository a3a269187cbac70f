"""The columns of a log that policies need, for the error that names all those that are missing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from offpolicy.errors import InputError
from offpolicy.logs import Logs
from offpolicy.logs.missing import Need, needs_of_roles
from offpolicy.policy.deterministic import Matched
from offpolicy.policy.kinds import PolicyKind
from offpolicy.policy.sources import TargetSource, recognised
from offpolicy.policy.table import Policy
from offpolicy.policy.weighting import is_counted


def needs_of_policies(logs: Logs, targets: Iterable[TargetSource | None]) -> Iterator[Need]:
    """What these policies read, and what gives the logger's probabilities."""
    policies: list[Any] = [target for target in targets if target is not None]
    if not policies:
        return
    if is_counted(logs):
        yield from needs_of_roles(logs, "action", *["state"] * (not logs.has("features")))
    elif isinstance(logs.behavior, Mapping):
        policies += logs.behavior.values()
    elif logs.behavior is not None:
        policies.append(logs.behavior)
    elif not logs.has("log_propensity"):
        yield from needs_of_roles(logs, "propensity")
    for source in policies:
        # A policy that cannot be read has an error of its own.
        with suppress(InputError):
            yield from _needs(logs, source)


def _needs(logs: Logs, source: TargetSource) -> Iterator[Need]:
    policy = recognised(source)
    if isinstance(policy, pl.Expr):
        yield "target", policy
        return
    if not isinstance(policy, Matched):
        yield from needs_of_roles(logs, "action")
    if isinstance(policy, PolicyKind):
        derived = {
            feature.meta.output_name(raise_if_undetermined=False)
            for feature in logs.roles.get("features", [])
            if isinstance(feature, pl.Expr)
        }
        yield from (
            (role, own)
            for role, own in policy.reads
            if not (isinstance(own, str) and own in derived)
        )
    elif (
        isinstance(action := logs.sources("action")[0], str) and Policy(policy, None, action).state
    ):
        yield from needs_of_roles(logs, "state")
