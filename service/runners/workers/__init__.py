"""What the process runner and the Ray runner share: workers, their supervision and routing."""
