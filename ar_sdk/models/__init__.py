"""What each model is, and where its files are."""
