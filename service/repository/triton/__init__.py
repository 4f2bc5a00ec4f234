"""A model's folder in a Triton repository, and what its configuration means."""
