"""The settings: what they are, and where they are read from."""
