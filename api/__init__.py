"""The HTTP app, its wire formats, the client and the command line."""
