"""What others have published: official data sets, results and MLPerf's rules, as data."""
