"""Example 4.2: Jack's car rental.

A state is the number of cars at each of two sites in the evening, and an action moves cars from
the first to the second (if negative, back). Poisson tails are folded into the boundary. A
transition's reward is the expected one, given the state that it leads to.
"""

import math

import numpy as np
import polars as pl

from offpolicy.arrays import Floats
from offpolicy.tabular.models.builtin.definition import Definition

_MOST_CARS, _MOST_MOVED, _RENT, _MOVING_COST = 20, 5, 10.0, 2.0


def jacks_car_rental() -> Definition:
    cars = np.arange(_MOST_CARS + 1)
    grid = np.meshgrid(cars, cars, np.arange(-_MOST_MOVED, _MOST_MOVED + 1), indexing="ij")
    possible = (grid[2] <= grid[0]) & (-grid[2] <= grid[1])
    first, second, moved = (axis[possible][:, None, None] for axis in grid)
    next_first, next_second = cars[:, None], cars[None, :]
    at_first = np.minimum(first - moved, _MOST_CARS), next_first
    at_second = np.minimum(second + moved, _MOST_CARS), next_second
    (chance_first, rented_first), (chance_second, rented_second) = _day(3, 3), _day(4, 2)
    rented = rented_first[at_first] + rented_second[at_second]
    columns = {
        "first": first,
        "second": second,
        "action": moved,
        "next_first": next_first,
        "next_second": next_second,
        "probability": chance_first[at_first] * chance_second[at_second],
        "reward": _RENT * rented - _MOVING_COST * np.abs(moved),
    }
    table = pl.DataFrame(
        {name: np.broadcast_to(values, rented.shape).ravel() for name, values in columns.items()}
    )
    stay = pl.DataFrame({"action": [0], "probability": [1.0]})
    return Definition(table, 0.9, None, {"move-nothing": stay})


def _day(requests: float, returns: float) -> tuple[Floats, Floats]:
    """By cars in the morning and in the evening: the probability, and the expected rentals."""
    chance, rentals = np.zeros((2, _MOST_CARS + 1, _MOST_CARS + 1))
    for morning in range(_MOST_CARS + 1):
        for rented, asked in enumerate(_poisson(requests, morning)):
            left = morning - rented
            joint = asked * _poisson(returns, _MOST_CARS - left)
            chance[morning, left:] += joint
            rentals[morning, left:] += rented * joint
    return chance, rentals / chance


def _poisson(mean: float, most: int) -> Floats:
    """The distribution of min(X, most)."""
    below = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(most)]
    return np.array([*below, 1 - math.fsum(below)])
