"""pytracking (https://github.com/visionml/pytracking): the adapter, the run-time fixes and the drop-in."""

from ar_sdk.adapters.pytracking.fixes import patch

__all__ = ["patch"]
