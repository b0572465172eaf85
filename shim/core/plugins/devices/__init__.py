"""Dynamic resource allocation: pools, selectors, the allocator and the ledger of claims."""
