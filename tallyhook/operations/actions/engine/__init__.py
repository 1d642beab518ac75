"""What all actions share."""
