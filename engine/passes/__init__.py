"""Graph rewrites. Each takes a graph and says whether it changed it."""
