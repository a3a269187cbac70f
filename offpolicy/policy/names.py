"""The names under which policies appear in results."""

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TypeAlias

from offpolicy.errors import OptionError, listed
from offpolicy.policy.arguments import name_of
from offpolicy.policy.kinds import LOGGED, PolicyKind
from offpolicy.policy.sources import TargetSource, recognised

MOST_POLICIES = 200

Policies: TypeAlias = TargetSource | Mapping[str, TargetSource] | Sequence[TargetSource] | None


def named_policies(policies: Policies) -> dict[str, TargetSource]:
    """The policies by name. One without a name takes its file's or its column's."""
    if policies is None:
        return {}
    if isinstance(policies, Mapping):
        return unique_names(list(policies.items()))
    several = list(policies) if isinstance(policies, list | tuple) else [policies]
    return unique_names([(default_name(policy), policy) for policy in several])  # type: ignore[arg-type,misc]


def default_name(policy: TargetSource) -> str:
    if isinstance(policy, str | os.PathLike):
        return PurePath(policy).name.removesuffix(".gz").rpartition(".")[0] or "target"
    known = recognised(policy)
    return known.name if isinstance(known, PolicyKind) else name_of(known, "target")


def unique_names(policies: Sequence[tuple[str, TargetSource]]) -> dict[str, TargetSource]:
    names = [str(name) for name, _ in policies]
    if len(names) > MOST_POLICIES:
        raise OptionError(
            f"At most {MOST_POLICIES} policies are compared at once, not {len(names)}."
        )
    if LOGGED in names:
        raise OptionError(
            f"The name {LOGGED!r} is the logging policy's. Name yours, as in new=FILE."
        )
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise OptionError(
            f"Several policies are called {listed(repeated)}. Give each its own name."
        )
    return {str(name): policy for name, policy in policies}
