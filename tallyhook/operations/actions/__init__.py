"""What operators do. Each file here defines an action, and `engine` finds it and runs it."""
