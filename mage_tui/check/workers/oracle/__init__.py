"""The worker that runs the reference, holds the expected outputs and judges the candidates'."""
