"""`ykshim doctor`: whether a cluster is fit for ykshim, and what to do if not."""
