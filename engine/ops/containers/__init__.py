"""Operators on numbers, strings, lists and dicts."""
