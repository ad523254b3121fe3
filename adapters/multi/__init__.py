"""Wrappers for trackers of many objects, which are fed by a detector. All rest on `propagator`."""
