"""The types that every package shares. They need only NumPy."""
