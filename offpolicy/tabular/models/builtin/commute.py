"""A trip to campus, at a cost of 1 for each minute.

A state such as "bridge/rain/jam" is the place, the weather and the state of the roads. Weather
lasts for the trip. Traffic tends to last from one leg to the next, and is worse in the rain.
Roadworks show only once the route is chosen, and delay it by a quarter of an hour.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from offpolicy.tabular.models.builtin.definition import Definition, choosing, frame


class _Leg(NamedTuple):
    to: str
    minutes: float
    in_rain: float
    in_jam: float
    roadworks: float


# Where each route leads, its minutes, the minutes that rain and a jam add, and P(roadworks).
_ROUTES = {
    "home": {
        "highway": _Leg("junction", 8, 1, 14, 0.10),
        "streets": _Leg("market", 12, 2, 4, 0.05),
        "cycle": _Leg("park", 13, 12, 0, 0.0),
    },
    "junction": {
        "highway": _Leg("bridge", 6, 1, 12, 0.20),
        "streets": _Leg("market", 4, 1, 2, 0.05),
    },
    "market": {
        "highway": _Leg("bridge", 5, 1, 9, 0.10),
        "streets": _Leg("gate", 14, 2, 4, 0.05),
    },
    "park": {"cycle": _Leg("gate", 14, 12, 0, 0.0), "streets": _Leg("bridge", 8, 4, 3, 0.05)},
    "bridge": {"highway": _Leg("gate", 4, 1, 8, 0.15), "streets": _Leg("gate", 8, 1, 2, 0.0)},
    "gate": {"highway": _Leg("campus", 2, 0, 5, 0.0), "streets": _Leg("campus", 4, 1, 0, 0.0)},
}
_WEATHER = {"dry": 0.7, "rain": 0.3}
_FIRST_JAM = {"dry": 0.3, "rain": 0.5}
_NEXT_JAM = {
    ("dry", "clear"): 0.15,
    ("dry", "jam"): 0.7,
    ("rain", "clear"): 0.3,
    ("rain", "jam"): 0.85,
}
_ROADWORKS_MINUTES = 15


def commute() -> Definition:
    states = {"/".join(parts): parts for parts in product(_ROUTES, _WEATHER, ("clear", "jam"))}
    rows = [
        (state, route, *outcome)
        for state, (place, weather, traffic) in states.items()
        for route, leg in _ROUTES[place].items()
        for outcome in _outcomes(leg, weather, traffic)
    ]
    start = [
        (f"home/{weather}/{traffic}", share * chance)
        for weather, share in _WEATHER.items()
        for traffic, chance in _traffic(_FIRST_JAM[weather])
    ]
    usual = {state: next(iter(_ROUTES[place])) for state, (place, _, _) in states.items()}
    habit = [
        (state, route, 0.6 if route == usual[state] else 0.4 / (len(_ROUTES[place]) - 1))
        for state, (place, _, _) in states.items()
        for route in _ROUTES[place]
    ]
    policies = {
        "habit": frame(habit, ("state", "action", "probability")),
        "highway": choosing(dict(usual.items())),
        "streets": choosing(dict.fromkeys(states, "streets")),
    }
    return Definition(frame(rows), 1.0, frame(start, ("state", "probability")), policies)


def _outcomes(leg: _Leg, weather: str, traffic: str) -> Iterator[tuple[str, float, float]]:
    minutes = leg.minutes + leg.in_rain * (weather == "rain") + leg.in_jam * (traffic == "jam")
    for delay, share in ((0, 1 - leg.roadworks), (_ROADWORKS_MINUTES, leg.roadworks)):
        for later, chance in _traffic(_NEXT_JAM[weather, traffic]):
            successor = leg.to if leg.to == "campus" else f"{leg.to}/{weather}/{later}"
            yield successor, share * chance, -float(minutes + delay)


def _traffic(jam: float) -> tuple[tuple[str, float], ...]:
    return ("clear", 1 - jam), ("jam", jam)
