"""Questions about bodies: rays, overlaps and Jacobians."""
