"""The append-only ledger, which is also the built-in wallet."""
