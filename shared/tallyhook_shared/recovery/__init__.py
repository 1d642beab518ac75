"""Whether this database may act on the outside world: it may be a copy, an earlier state, or another's settings."""
