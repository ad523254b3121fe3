"""How a wrapper stands in for its host, and steps into a call that the host makes to itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Proxy:
    """Any attribute that the wrapper's class does not declare is read from `host`, and set on it."""

    host: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # or pickle and copy would take the host's methods for ours
            raise AttributeError(name)
        return getattr(self.host, name)

    def __setattr__(self, name: str, value: Any) -> None:
        (super().__setattr__ if hasattr(type(self), name) else self.host.__setattr__)(name, value)


@contextmanager
def replaced(owner: Any, **methods: Any) -> Iterator[None]:
    """Give this one object other methods for the length of the block."""
    own = {name: vars(owner)[name] for name in methods if name in vars(owner)}
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(owner)[name]
        vars(owner).update(own)
