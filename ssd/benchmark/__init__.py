"""Timing a runtime with MLPerf's LoadGen, searching for its best settings, and comparing results."""
