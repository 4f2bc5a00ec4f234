"""Modules, stored futures and scheduling, with no HTTP."""
