"""`ykshim simulate`: the real cache and core in virtual time, with no cluster."""
