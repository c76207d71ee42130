"""The libraries of the `explore` extra."""

from importlib.util import find_spec

from tilewright.diagnostics import InputError


def require_extra() -> None:
    for name in ("optuna", "sklearn", "moocore", "distributed", "matplotlib"):
        if find_spec(name) is None:
            raise InputError(f"this needs `{name}`", hint="install it with `pip install 'tilewright[explore]'`")
