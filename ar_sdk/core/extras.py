"""Names the extra to install when an optional package is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

_TORCH = {"torch", "onnx", "onnxscript"}
EXTRAS = {
    "torch": _TORCH,
    "train": _TORCH | {"huggingface_hub"},
    "precise": _TORCH | {"huggingface_hub", "transformers"},
    "eval": {"got10k", "jinja2", "joblib", "scipy", "six"},
}
"""The modules that each extra in setup.cfg installs."""


@contextmanager
def naming_extra(preferred: str = "torch") -> Iterator[None]:
    """Reword a failed import of an optional package. It names `preferred` if that extra has the package."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        for extra in (preferred, *EXTRAS):
            if module in EXTRAS[extra]:
                message = f"{module} is not installed: install ar-sdk with its extra, as in pip install '.[{extra}]'."
                raise ImportError(message) from error
        raise
