"""A module per folder layout.

Each has `find`, which gives a lazy reader for each split that it recognises; `LOOKS_FOR`, for when none
does; and `OVERRIDES`, the suffixes that it accepts in `data.SPLIT.annotations`, with `/` for a folder.
"""
