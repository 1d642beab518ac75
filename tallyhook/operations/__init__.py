"""What operators see and do. The console and the commands call these same functions.

Each takes a connection whose transaction the caller opened. One that raises Refused must be rolled back.
"""
