"""The `tallyhook` command."""
