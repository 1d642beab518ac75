"""The public edge: verify a callback, store it, answer."""
