"""An MLPerf Inference submission: its runs, its folder, and MLCommons' scripts that judge it."""
