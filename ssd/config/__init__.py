"""Typed settings for each command. Defaults live in `configs/`; nothing here imports a heavy library."""
