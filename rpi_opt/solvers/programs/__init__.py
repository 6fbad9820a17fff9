"""Linear and convex programs: backends, checking and row generation."""
