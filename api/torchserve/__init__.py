"""TorchServe's HTTP routes, its .mar archives and its built-in handlers."""
