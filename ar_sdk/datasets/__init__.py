"""The layouts of data sets on disk, and the synthetic clip."""
