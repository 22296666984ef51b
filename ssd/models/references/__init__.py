"""The published detectors that this suite reproduces: MLPerf's three and torchvision's two."""
