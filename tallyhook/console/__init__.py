"""The console: server-rendered pages for the person on call."""
