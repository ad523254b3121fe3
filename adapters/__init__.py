"""Wrappers that give a host tracker refined boxes through its own interface. None of them imports its host."""
