class LocalError(Exception):
    """The local stack cannot go on. The message names the cause and is fit to show without a traceback."""
