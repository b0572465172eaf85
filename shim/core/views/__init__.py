"""Read-only queries over a core. To add some, add a module with a `VIEWS` table of names and generators."""
