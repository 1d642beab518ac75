"""One function for each page: it reads the visit, calls what the commands call, and names a template."""
