"""`tallyhook doctor`: tests an installation without changing it, and says what to do about each finding."""
