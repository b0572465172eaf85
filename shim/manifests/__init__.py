"""Users' manifest files: read, and turned into the pods and claims that a cluster would make of them."""
