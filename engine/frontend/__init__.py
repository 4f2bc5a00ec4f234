"""Archives and source text in, graphs out."""
