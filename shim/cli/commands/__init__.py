"""One module per command, with a function of the same name. `--help` imports them all, so each imports what is slow
only when it runs."""

# As `ykshim --help` lists them.
SECTIONS = {
    "Servers": ("run", "core", "admission", "provider"),
    "Asking a scheduler": ("explain", "plan", "queues", "nodes", "apps", "devices", "groups", "history", "audit"),
    "Checks and offline tools": ("doctor", "config", "simulate", "replay", "fsm"),
    "Trying it out": ("demo", "sandbox"),
}
