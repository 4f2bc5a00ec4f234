"""Reads the zip files that `torch.jit.save` writes."""
