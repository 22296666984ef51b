"""Running a model on files: finding them, tiling large ones, and writing what was found."""
