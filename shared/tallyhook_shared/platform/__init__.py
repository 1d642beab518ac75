"""The 6MM platform on the wire: its callbacks, its API and their signatures."""
