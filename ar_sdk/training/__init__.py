"""Training. Inference imports nothing from here."""
