"""TorchServe's HTTP routes and its built-in handlers."""
