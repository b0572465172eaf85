"""Making room for a waiting pod or gang: by evicting others, or by keeping what they free."""
