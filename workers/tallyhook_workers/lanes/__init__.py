"""The work itself, by what it is about."""
