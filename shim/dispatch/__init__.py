"""The gRPC link to the core, and the writes that carry its decisions out."""
