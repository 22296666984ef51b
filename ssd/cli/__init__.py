"""One module per command: all the wiring between settings and the packages that do the work."""
