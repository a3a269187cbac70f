"""The built-in problems. Examples are numbered as in Sutton & Barto, 2nd edition."""

from offpolicy.errors import ModelError, listed
from offpolicy.tabular.models.builtin.blackjack import blackjack
from offpolicy.tabular.models.builtin.car_rental import jacks_car_rental
from offpolicy.tabular.models.builtin.commute import commute
from offpolicy.tabular.models.builtin.definition import Definition
from offpolicy.tabular.models.builtin.walks import (
    cliff_walking,
    gridworld,
    infinite_variance,
    random_walk,
)

BUILTIN = {
    "blackjack": blackjack,
    "cliff-walking": cliff_walking,
    "commute": commute,
    "gridworld": gridworld,
    "infinite-variance": infinite_variance,
    "jacks-car-rental": jacks_car_rental,
    "random-walk": random_walk,
}


def define(name: str) -> Definition:
    """The built-in problem of that name."""
    if name not in BUILTIN:
        raise ModelError(
            f"{name!r} is no table file and no built-in model. Give a .parquet, .arrow, .csv or "
            f".jsonl file, or one of {listed(BUILTIN)}."
        )
    return BUILTIN[name]()
