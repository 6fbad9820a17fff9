"""Running one function over settings and seeds, in parallel and resumably."""
