"""Writes a scheduled program as LLVM text: its kernels, their driver and a Python entry point."""
