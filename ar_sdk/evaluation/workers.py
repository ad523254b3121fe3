"""Runs a job on each sequence, here or on a cluster, so that one sequence's failure stops no other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, Protocol, TypeVar

from tqdm import tqdm

Backend = Literal["loky", "ray", "dask"]


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)
Done = TypeVar("Done")


def choose(items: list[Item], names: Sequence[str] | None) -> list[Item]:
    """The items with these names, or all of them."""
    if unknown := set(names or ()) - {item.name for item in items}:
        raise ValueError(f"There is no sequence {min(unknown)!r}. The first is {items[0].name!r}.")
    return [item for item in items if not names or item.name in names]


def _attempt(work: Callable[[Any], Any], item: Any) -> tuple[Any, str | None]:
    try:
        return work(item), None
    except Exception as error:  # a host tracker can raise anything
        return None, f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class Workers:
    jobs: int = 1
    backend: Backend = "loky"
    address: str | None = None

    def share_cores(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A refiner's settings, with each job's share of the threads unless they name a number."""
        share = max((os.cpu_count() or 1) // self.jobs, 1) if self.jobs > 1 else None
        return settings | {"threads": settings.get("threads") or share}

    def map(self, work: Callable[[Item], Done], items: list[Item]) -> tuple[list[Done], dict[str, str]]:
        """What `work` returned for the items on which it worked, and the errors of the others by name."""
        import joblib

        calls = (joblib.delayed(partial(_attempt, work))(item) for item in items)
        with self._cluster(), joblib.parallel_config(self.backend, n_jobs=self.jobs):
            # Ray's back end cannot hand results over as they come.
            coming = joblib.Parallel(return_as="list" if self.backend == "ray" else "generator", batch_size=1)(calls)
            results = list(tqdm(coming, total=len(items), unit="sequence", leave=False, delay=0.5))
        failed = {item.name: error for item, (_, error) in zip(items, results, strict=True) if error}
        if len(failed) == len(items):
            errors = "".join(f"\n{name} failed: {error}" for name, error in failed.items())
            raise ValueError(f"No sequence could be run, so nothing was written.{errors}")
        return [done for done, error in results if not error], failed

    @contextmanager
    def _cluster(self) -> Iterator[None]:
        package = {"loky": "joblib", "ray": "ray", "dask": "distributed"}[self.backend]
        if find_spec(package) is None:
            raise ImportError(f"That back end is not installed: pip install {package}")
        if self.backend == "dask":
            from distributed import Client

            local = {"n_workers": self.jobs, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
            with Client(self.address, **({} if self.address else local)):
                yield
        elif self.backend == "ray":
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            import ray
            from ray.util.joblib import register_ray

            register_ray()
            with ray.init(
                self.address, **({} if self.address else {"num_cpus": self.jobs, "include_dashboard": False})
            ):
                yield
        else:
            yield
