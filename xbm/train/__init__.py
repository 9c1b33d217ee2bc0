"""Training and scoring one cell."""
