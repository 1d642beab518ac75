"""Orders: the rules that move money, and their storage."""
