"""Files, threads, ranks and hardware: what any program needs of its machine."""
