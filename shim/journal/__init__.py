"""The journal of what the cache and the core were fed, and its replay."""
