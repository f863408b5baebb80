"""Training with Stable-Baselines3 or SBX, and the run folders that it leaves."""
