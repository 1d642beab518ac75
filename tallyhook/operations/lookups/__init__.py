"""What operators look up: timelines, search, one user, and the overview. Nothing here writes."""
