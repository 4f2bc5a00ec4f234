"""The Open Inference Protocol with Triton's extensions, and Triton's model repositories."""
