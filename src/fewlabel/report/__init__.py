"""Results to HTML and plots. Computes no figure."""
