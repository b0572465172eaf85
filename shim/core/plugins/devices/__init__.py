"""Dynamic resource allocation: pools, selectors, the allocator and the claim store."""
