"""The drift audit: compares the API server with the cache, and the cache with the core."""
