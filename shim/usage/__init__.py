"""Who has used how much: collected from the core, and kept in the cluster."""
