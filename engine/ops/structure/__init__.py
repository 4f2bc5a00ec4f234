"""Shapes, indexing, sorting, matrix products, linear algebra and FFT."""
