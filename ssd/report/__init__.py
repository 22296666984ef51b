"""A run's result files as one offline page."""
