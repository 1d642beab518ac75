"""The periods that finance closes, and the CSV files that operators download."""
