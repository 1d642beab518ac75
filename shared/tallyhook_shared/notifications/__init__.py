"""What the platform sent, as it was stored."""
