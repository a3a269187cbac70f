"""All that can be given as a policy, and what each is taken for."""

import os
from typing import TypeAlias

import polars as pl

from offpolicy.errors import FileError
from offpolicy.features.saving import is_saved, read_saved
from offpolicy.files.tables import FilePath
from offpolicy.policy.kinds import PolicyKind
from offpolicy.policy.learned import FeaturePolicy
from offpolicy.policy.models import Model, from_model, is_model
from offpolicy.policy.table import PolicySource
from offpolicy.urls import shown_path

TargetSource: TypeAlias = PolicySource | pl.Expr | PolicyKind | Model


def load(path: FilePath) -> FeaturePolicy:
    """The policy that `save`, or `learn` with `out`, wrote for a log with features."""
    if not is_saved(name := os.fspath(path)):
        raise FileError(
            f"{shown_path(name)} is no file with a policy that was learned from features. Check "
            "the path; a policy table is read by op.Policy."
        )
    return FeaturePolicy.of(read_saved(name))


def recognised(source: TargetSource) -> PolicySource | pl.Expr | PolicyKind:
    """A bare model and a saved policy as kinds of policy, and all else as it is."""
    if isinstance(source, str | os.PathLike):
        return load(source) if is_saved(os.fspath(source)) else source
    if not isinstance(source, PolicyKind | pl.Expr) and is_model(source):
        return from_model(source)  # type: ignore[arg-type]
    return source  # type: ignore[return-value]
