"""The backend's own form of a group: statements over strided views, with symbolic sizes."""
