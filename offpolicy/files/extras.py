"""Packages that only some formats need."""

from importlib.util import find_spec

from offpolicy.errors import OptionError


def require_package(module: str, purpose: str, extra: str) -> None:
    """Say what to install if the module is missing."""
    if find_spec(module) is None:
        raise OptionError(
            f"{purpose} needs a package: pip install {module.replace('_', '-')} (offpolicy's extra "
            f"{extra!r})."
        )
