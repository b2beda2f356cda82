"""One stage's training loop: the trainer, its hooks and solver, and launching."""
