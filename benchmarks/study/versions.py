"""Which calls the version under study offers, so that an older one can run the same cells."""

from functools import cache
from inspect import signature

import polars as pl

import offpolicy as op

NUMBER = "a number as the propensity"


@cache
def offers(name: str) -> bool:
    """Whether it has this policy in `op.policies`, this keyword, or `NUMBER`."""
    if name == NUMBER:
        try:
            op.evaluate(op.scan_logs(pl.DataFrame({"reward": [0, 1]}), bandit=True, propensity=0.5))
        except (AttributeError, TypeError, op.InputError):
            return False
        return True
    keywords = {*signature(op.evaluate).parameters, *signature(op.scan_logs).parameters}
    return name in keywords or hasattr(op.policies, name)
