"""What the ingress, the workers and the command have in common, by subject."""
