"""What all actions share. Start with `model.Action`, and then `runner`."""
