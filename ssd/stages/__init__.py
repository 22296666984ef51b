"""Train, evaluate, export and benchmark: the work behind both the command line and `ssd.api`."""
