"""Training with Stable-Baselines3, and the run folders that it leaves."""
