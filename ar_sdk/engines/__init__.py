"""Runs networks on frames. An engine holds weights and no object's state, so any number of refiners can share one."""
