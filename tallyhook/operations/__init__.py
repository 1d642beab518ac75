"""What operators see and do, in four rooms. The console, the commands and the API call these same functions."""
