"""Benchmarks against torch and its peers. `make bench` runs them all."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
