"""Constraint rows for contacts and joints, and the two solvers for their forces."""
