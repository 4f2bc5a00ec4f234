"""What to serve: paths, Triton repositories and TorchServe archives."""
