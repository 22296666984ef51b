"""A module per folder layout. Each has `LOOKS_FOR`, and a `find` that gives a lazy reader for each split."""
