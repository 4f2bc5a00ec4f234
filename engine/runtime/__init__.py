"""Plans, the profiling executor, futures, launchers, modules and methods."""
