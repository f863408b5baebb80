"""Colliders that take one lane at a time: any two convex shapes, and a convex shape on triangles."""
