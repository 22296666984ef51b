"""Running another tool's model file, as an adapter describes it."""
