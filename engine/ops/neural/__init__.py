"""Layers: convolution, pooling, normalisation, attention, recurrence and losses."""
